"""Between real numbers and the integer levels that stand for them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from irgraph.ir.axes import Permutation
from irgraph.ir.op import Move, Op
from irgraph.ir.types import DType, TensorType
from irgraph.ops.activations import Clip
from irgraph.ops.elementwise import Round, Sign
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder

# In steps: more than float32 errs by at 8 bits, and less than parts two means of 2,000 levels.
_TIE = 2.0**-12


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


@record(kw_only=True)
class Requantize(Quantize):
    """Quantize for an integer sum that is first moved `lean` away from zero. It counts in `unit`.

    That is what rounding twice comes to. Both broadcast to x.
    """

    unit: Value
    lean: Value

    def infer(self) -> TensorType:
        for each in (self.unit, self.lean):
            sizes = zip(each.shape[::-1], self.x.shape[::-1], strict=False)
            fits = each.rank <= self.x.rank and all(own in (1, full) for own, full in sizes)
            self.require(fits and each.dtype is DType.F32, "unit and lean are floats that fit x")
        return super().infer()

    def decompose(self, b: Builder) -> Value:
        total = b.emit(Round(b.div(self.x, self.unit)))
        moved = b.add(total, b.mul(b.emit(Sign(total)), self.lean))
        return b.emit(Quantize(b.mul(moved, self.unit), self.scale, self.zero_point, self.axis))

    def permuted(self, perm: Permutation, move: Move) -> Self:
        return replace(super().permuted(perm, move), unit=move(self.unit), lean=move(self.lean))


class QuantizeMean(Quantize):
    """Quantize for a mean of levels. Ties go away from the level 0, whatever the zero point."""

    def decompose(self, b: Builder) -> Value:
        scale, zero = self._grid(b)
        side = b.emit(Sign(b.add(self.x, b.mul(zero, scale))))
        moved = b.add(self.x, b.mul(side, b.mul(scale, _TIE)))
        return b.emit(Quantize(moved, self.scale, self.zero_point, self.axis))


class Dequantize(_OnGrid):
    """(x - zero_point) * scale. On constants it folds, and stays as the constant's `formula`."""

    def infer(self) -> TensorType:
        self._check()
        self.require(self.x.dtype is self.zero_point.dtype, "x must have the zero point's type")
        return self.x.type.with_dtype(DType.F32)

    def decompose(self, b: Builder) -> Value:
        scale, zero = self._grid(b)
        return b.mul(b.sub(b.cast(self.x, DType.F32), zero), scale)
