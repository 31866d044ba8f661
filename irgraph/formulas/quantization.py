"""Rounding to a grid: one that training has found, or one that follows from the data."""

from __future__ import annotations

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.ir import dims
from irgraph.ir.graph import Value
from irgraph.ir.types import Array, DType
from irgraph.transform.builder import Builder

_LEAST_STEP = 1e-30
_FLOAT8_LARGEST, _FLOAT8_EXPONENTS, _FLOAT8_FRACTION_BITS = 448, np.arange(-6, 9), 3


def level_count(bits: int, limit: int) -> int:
    if not 1 < bits <= limit:
        raise UnsupportedError(f"num_bits must be between 2 and {limit}, not {bits}")
    return 1 << bits


def round_half_up(b: Builder, x: Value) -> Value:
    return b.emit(ops.Floor(b.add(x, 0.5)))


def fake_quant(b: Builder, x: Value, low: Value, high: Value, bits: int, narrow: bool) -> Value:
    """The range is one for all of x, or one for each cell of its last axis."""
    first, last = int(narrow), level_count(bits, 16) - 1
    # The range is nudged until 0 lies on a level. An empty range gives zeros.
    scale = b.div(b.sub(high, low), last - first)
    divisor = b.where(b.equal(scale, 0), 1, scale)
    zero_point = round_half_up(b, b.emit(ops.Clip(b.sub(first, b.div(low, divisor)), first, last)))
    step, zero = ops.constant_scalar(scale), ops.constant_scalar(zero_point)
    if step is not None and zero is not None and step > 0:
        return b.emit(ops.FakeQuant(x, step, int(zero), first, last))
    level = b.emit(ops.Clip(b.add(round_half_up(b, b.div(x, divisor)), zero_point), first, last))
    if bits > 8 or x.dtype is not DType.F32 or scale.rank != 1 or not ops.all_constant(x, scale):
        return b.mul(b.sub(level, zero_point), scale)
    # So a weight with a range for each channel is stored as its levels, where a target can.
    levels, zeros = (b.cast(b.sub(each, 128), DType.I8) for each in (level, zero_point))
    return b.emit(ops.Dequantize(levels, scale, zeros, x.rank - 1))


def unpack(packed: Array, bits: int) -> Array:
    """The levels in each byte of the last axis, lowest bits first, signed if the bytes are."""
    raised = packed.view(np.uint8)[..., None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return np.asarray(raised.view(packed.dtype) >> (8 - bits)).reshape(*packed.shape[:-1], -1)


def dequantize_blocks(b: Builder, levels: Value, scale: Value, zeros: Value, size: int) -> Value:
    """A matrix whose columns are cut into blocks of `size` rows, with a grid for each block."""
    (rows, columns), count = levels.shape, scale.shape[0]
    cells = b.reshape(b.pad(levels, {0: (0, count * size - rows)}), (count, size, columns))
    side_by_side = b.reshape(b.move_axis(cells, 1, 0), (size, -1))
    real = b.emit(ops.Dequantize(side_by_side, b.reshape(scale, [-1]), b.reshape(zeros, [-1]), 1))
    real = b.reshape(b.move_axis(b.reshape(real, (size, count, columns)), 0, 1), (-1, columns))
    return b.narrow(real, 0, 0, rows)


def round_to_float8(b: Builder, x: Value) -> Value:
    """The nearest number of the type e4m3fn, saturated."""
    x, least = b.emit(ops.Clip(x, -_FLOAT8_LARGEST, _FLOAT8_LARGEST)), _FLOAT8_EXPONENTS[0]
    # Next to a power of two the logarithm may err, but there the steps of either side agree.
    logarithm = b.emit(ops.Log(b.maximum(b.emit(ops.Abs(x)), float(2.0**least))))
    position = b.cast(b.sub(b.div(logarithm, float(np.log(2))), float(least)), DType.I32)
    position = b.minimum(b.maximum(position, 0), _FLOAT8_EXPONENTS.size - 1)  # Even for NaN.
    steps = b.constant(2.0 ** (_FLOAT8_EXPONENTS - _FLOAT8_FRACTION_BITS), DType.F32)
    step = b.emit(ops.Gather(steps, position))
    return b.mul(b.emit(ops.Round(b.div(x, step))), step)


def round_by_rows(b: Builder, x: Value, row_axes: int, symmetric: bool, slack: float = 0) -> Value:
    """x on 8-bit grids that are found at run time, one for each cell of its first `row_axes` axes.

    A symmetric grid reaches the largest magnitude, plus `slack`, with the level 127. The other kind
    goes from the least to the greatest number, and includes zero.
    """
    count = dims.product(x.shape[:row_axes])
    rows = x if count == 1 or row_axes == 1 else b.reshape(x, (count, *x.shape[row_axes:]))
    axis, within = (None, range(x.rank)) if count == 1 else (0, range(1, rows.rank))
    if symmetric:
        largest = b.reduce(ops.ReduceMax, b.emit(ops.Abs(rows)), within)
        step = b.div(b.add(largest, slack or _LEAST_STEP), 127)
        zero = b.full(step.shape, 128, DType.U8)
    else:
        low = b.minimum(b.reduce(ops.ReduceMin, rows, within), 0)
        high = b.maximum(b.reduce(ops.ReduceMax, rows, within), 0)
        step = b.maximum(b.div(b.sub(high, low), 255), _LEAST_STEP)
        zero = b.cast(b.emit(ops.Round(b.div(b.emit(ops.Neg(low)), step))), DType.U8)
    levels = b.emit(ops.Quantize(rows, step, zero, axis))
    return b.reshape(b.emit(ops.Dequantize(levels, step, zero, axis)), x.shape)
