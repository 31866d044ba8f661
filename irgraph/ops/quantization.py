"""Between real numbers and the integer levels that stand for them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from irgraph.ir.axes import Permutation
from irgraph.ir.op import Move, Op
from irgraph.ir.types import DType, TensorType
from irgraph.ops.activations import Clip
from irgraph.ops.elementwise import Round
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder


@record
class _OnGrid(Op, abstract=True):
    """`scale` and `zero_point` are scalars, or vectors along `axis`."""

    x: Value
    scale: Value
    zero_point: Value
    axis: int | None = None

    def _check(self) -> None:
        self.require(self.axis is None or 0 <= self.axis < self.x.rank, "there is no such axis")
        shape = () if self.axis is None else (self.x.shape[self.axis],)
        self.require(self.scale.shape == self.zero_point.shape == shape, f"the grid is {shape}")
        fits = self.scale.dtype is DType.F32 and self.zero_point.dtype.is_integer
        self.require(fits, "the scale is float32, and the zero point an integer")

    def _grid(self, b: Builder) -> list[Value]:
        grid = self.scale, b.cast(self.zero_point, DType.F32)
        return [v if self.axis is None else b.along(v, self.axis, self.x.rank) for v in grid]

    def permuted(self, perm: Permutation, move: Move) -> Self:
        axis = None if self.axis is None else perm.index(self.axis)
        return replace(self, x=move(self.x), axis=axis)


class Quantize(_OnGrid):
    """round(x / scale) + zero_point, held within the zero point's type. Ties go to even."""

    def infer(self) -> TensorType:
        self._check()
        self.require(self.x.dtype is DType.F32, "x must be float32")
        self.require(self.zero_point.dtype.bits <= 16, "the levels have at most 16 bits")
        return self.x.type.with_dtype(self.zero_point.dtype)

    def decompose(self, b: Builder) -> Value:
        (scale, zero), limits = self._grid(b), np.iinfo(self.zero_point.dtype.numpy)
        levels = b.add(b.emit(Round(b.div(self.x, scale))), zero)
        return b.cast(b.emit(Clip(levels, limits.min, limits.max)), self.zero_point.dtype)


class Dequantize(_OnGrid):
    """(x - zero_point) * scale. On constants it folds, and stays as the constant's `formula`."""

    def infer(self) -> TensorType:
        self._check()
        self.require(self.x.dtype is self.zero_point.dtype, "x must have the zero point's type")
        return self.x.type.with_dtype(DType.F32)

    def decompose(self, b: Builder) -> Value:
        scale, zero = self._grid(b)
        return b.mul(b.sub(b.cast(self.x, DType.F32), zero), scale)
