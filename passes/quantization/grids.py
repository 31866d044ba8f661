"""One scale and one zero point for a whole tensor."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from irgraph import Builder, DType, Op, Value, ops


@dataclass(frozen=True)
class Grid:
    """The numbers (level - zero) * scale, for each level that `dtype` holds."""

    scale: float
    zero: int
    dtype: DType = DType.U8

    @classmethod
    def of(cls, op: Op | None) -> Grid | None:
        """The grid of a Quantize or Dequantize, if it is fixed and the same for all channels."""
        if not isinstance(op, ops.Quantize | ops.Dequantize):
            return None
        scale, zero = ops.constant_scalar(op.scale), ops.constant_scalar(op.zero_point)
        if scale is None or zero is None or not scale > 0:
            return None
        return cls(scale, int(zero), op.zero_point.dtype)

    @classmethod
    def behind(cls, value: Value) -> Grid | None:
        """The grid from which a value has just been dequantised."""
        return cls.of(value.producer(ops.Dequantize))

    @classmethod
    def covering(cls, low: float, high: float) -> Grid:
        """The 256 levels from about `low` to about `high`, of which one is exactly zero."""
        low, high = min(low, 0), max(high, 0)
        scale = float(np.float32((high - low) / 255))
        return cls(scale, round(-low / scale)) if scale > 1e-30 else cls(1.0, 0)

    @property
    def low(self) -> float:
        return (int(np.iinfo(self.dtype.numpy).min) - self.zero) * self.scale

    @property
    def high(self) -> float:
        return (int(np.iinfo(self.dtype.numpy).max) - self.zero) * self.scale

    def quantize(self, b: Builder, x: Value) -> Value:
        return b.emit(ops.Quantize(x, *self.constants(b)))

    def dequantize(self, b: Builder, levels: Value) -> Value:
        return b.emit(ops.Dequantize(levels, *self.constants(b)))

    def round(self, b: Builder, x: Value) -> Value:
        """The nearest numbers on the grid, by way of their levels."""
        return self.dequantize(b, self.quantize(b, x))

    def constants(self, b: Builder) -> tuple[Value, Value]:
        return b.constant(self.scale, DType.F32), b.constant(self.zero, self.dtype)


def copied_operands(op: Op | None) -> tuple[Value, ...]:
    """The operands of whose elements, and of zeros, the result consists; else nothing."""
    if not isinstance(op, ops.Copying) or (isinstance(op, ops.Pad) and op.value != 0):
        return ()
    return op.values if isinstance(op, ops.Concat) else op.operands[:1]
