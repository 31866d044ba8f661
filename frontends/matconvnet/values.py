"""MATLAB's values as both file readers give them, and the limits that both keep."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from irgraph.formats.untrusted import Budget
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, DType

MAX_RANK = 32


@dataclass(frozen=True)
class Opaque:
    """An object, a function handle, or a sparse or complex array. It is never interpreted."""

    kind: str


MatValue: TypeAlias = "Tensor | str | list[MatValue] | dict[str, MatValue] | Opaque"
"""A numeric array has MATLAB's dimensions. A cell or a struct array is a list, column by column."""

Struct: TypeAlias = "dict[str, MatValue]"

EMPTY = Tensor.of(np.empty((0, 0)))


def characters(codes: Array, budget: Budget) -> MatValue:
    """A matrix of UTF-16 codes: a string, or a list of them if it has several rows."""
    if codes.size == 0:
        return ""
    budget.spend(values=len(codes))
    rows = [row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in codes]
    return rows[0] if len(rows) == 1 else [row.rstrip() for row in rows]


def is_empty(value: MatValue | None) -> bool:
    return value.size == 0 if isinstance(value, Tensor) else not value


def as_list(value: MatValue | None) -> list[MatValue]:
    """The elements of a cell or struct array. MATLAB does not tell one element from a scalar."""
    if isinstance(value, list):
        return value
    return [] if value is None or is_empty(value) else [value]


def as_float32(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """MATLAB's `single(reshape(tensor, shape))`, not yet loaded."""

    def load() -> Array:
        with np.errstate(all="ignore"):
            return tensor.load().reshape(shape, order="F").astype(np.float32, copy=False)

    return Tensor(DType.F32, shape, load)
