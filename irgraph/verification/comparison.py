"""What it means for two arrays to hold the same numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from irgraph.ir.axes import UNLABELLED, channels_first, channels_last, permutation_between
from irgraph.ir.graph import Value
from irgraph.ir.types import Array

TOLERANCE = 1e-4
"""The largest error allowed in float32, as a share of the largest expected magnitude."""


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


def compare(found: Array, expected: Array) -> Difference:
    """Shapes, integers, booleans, infinities and NaNs must be equal; other floats may be near."""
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


def in_order_of(array: Array, source: Value, target: Value) -> Array:
    """The numbers of `source`, transposed to the axis order of `target`, its counterpart."""
    ours, theirs = source.type.axes, target.type.axes
    if array.ndim != len(ours) or len(ours) != len(theirs):
        return array
    if UNLABELLED not in ours and len(set(ours)) == len(ours) and sorted(ours) == sorted(theirs):
        return array.transpose(permutation_between(ours, theirs))
    if source.shape != target.shape and 3 <= array.ndim <= 5:
        first, last = channels_first(array.ndim), channels_last(array.ndim)
        for perm in permutation_between(first, last), permutation_between(last, first):
            if source.type.permuted(perm).shape == target.shape:
                return array.transpose(perm)
    return array
