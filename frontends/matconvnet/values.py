"""MATLAB's values as both file readers give them, and the limits that both keep."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from irgraph.errors import ModelError
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, DType

MAX_DEPTH = 64
MAX_RANK = 32
MAX_VALUES = 1_000_000
MAX_EXPANSION = 200
"""How many times its own size a file may fill when it is decompressed, beyond `FREE_BYTES`."""
FREE_BYTES = 1 << 26

TRY_AGAIN = "copy or download it again"


@dataclass(frozen=True)
class Opaque:
    """An object, a function handle, or a sparse or complex array. It is never interpreted."""

    kind: str


MatValue: TypeAlias = "Tensor | str | list[MatValue] | dict[str, MatValue] | Opaque"
"""A numeric array has MATLAB's dimensions. A cell or a struct array is a list, column by column."""

Struct: TypeAlias = "dict[str, MatValue]"

EMPTY = Tensor.of(np.empty((0, 0)))


class Budget:
    """What one file may still make us do."""

    def __init__(self, file_size: int) -> None:
        self._values = MAX_VALUES
        self._bytes = FREE_BYTES + MAX_EXPANSION * file_size

    def spend(self, *, values: int = 0, size: int = 0, depth: int = 0) -> None:
        self._values -= values
        self._bytes -= size
        if depth > MAX_DEPTH:
            raise ModelError(f"its values nest deeper than the limit of {MAX_DEPTH}")
        if self._values < 0:
            raise ModelError(f"it declares more values than the limit of {MAX_VALUES:,}")
        if self._bytes < 0:
            raise ModelError(f"it declares more than {MAX_EXPANSION} times its own size")


def damaged(cause: object) -> ModelError:
    return ModelError(f"the file is truncated or damaged ({cause}); {TRY_AGAIN}")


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
