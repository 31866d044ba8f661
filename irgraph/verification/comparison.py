"""What it means for two arrays to hold the same numbers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from irgraph.ir.types import Array, DType

TOLERANCE = 1e-4
"""The largest error allowed in float32, as a share of the largest expected magnitude."""

HALF_TOLERANCE = 5e-2
"""The same for a model that computes in float16, which keeps about three digits a layer."""

_MAX_PERMUTED_RANK = 6


@dataclass(frozen=True)
class Difference:
    """How far an array is from the expected one."""

    error: float
    """As a share of the largest expected magnitude; infinite if only `reason` can tell."""
    reason: str = ""

    def within(self, tolerance: float) -> bool:
        return self.error <= tolerance

    def __str__(self) -> str:
        return self.reason or f"error {self.error:.1e}"


def as_held(array: Array) -> Array:
    """A framework's bfloat16 as float32, which NumPy can compute with, and its bytes as text."""
    if array.dtype.kind in "OS":
        texts = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in array.flat]
        return np.array(texts, object).reshape(array.shape)
    return DType.BF16.convert(array) if array.dtype.name == DType.BF16.value else array


def compare(found: Array, expected: Array) -> Difference:
    """Shapes, integers, booleans, infinities and NaNs must be equal; other floats may be near."""
    found, expected = as_held(found), as_held(expected)
    if found.shape != expected.shape:
        return Difference(math.inf, f"shape {list(found.shape)}, not {list(expected.shape)}")
    if (found.dtype.kind == "f") != (expected.dtype.kind == "f"):
        return Difference(math.inf, f"type {found.dtype}, not {expected.dtype}")
    if expected.dtype.kind != "f":
        wrong = np.count_nonzero(found != expected)
        reason = f"{wrong} of {expected.size} elements differ"
        return Difference(math.inf, reason) if wrong else Difference(0)
    finite = np.isfinite(expected) & np.isfinite(found)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return Difference(math.inf, "infinities or NaNs in different places")
    wanted = expected[finite].astype(np.float64)
    distance = float(np.abs(found[finite] - wanted).max(initial=0))
    largest = float(np.abs(wanted).max(initial=0))
    # Where all zeros are expected, there is no magnitude to go by.
    return Difference(distance / largest if largest else distance)


def largest_error(found: Sequence[Array], expected: Sequence[Array]) -> float:
    if len(found) != len(expected):
        return math.inf
    return max((difference.error for difference in map(compare, found, expected)), default=0.0)


def compare_in_any_order(found: Array, expected: Array) -> Difference:
    """For a layer's numbers, which a pass may have transposed: the closest that any order comes."""
    if found.ndim != expected.ndim or found.ndim > _MAX_PERMUTED_RANK:
        return compare(found, expected)
    views = (found.transpose(perm) for perm in itertools.permutations(range(found.ndim)))
    fitting = [view for view in views if view.shape == expected.shape] or [found]
    return min((compare(view, expected) for view in fitting), key=lambda each: each.error)
