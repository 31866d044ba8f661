"""The ops that quantisation-aware training leaves in a graph, and weights stored as levels."""

from __future__ import annotations

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas import quantization
from irgraph.formulas.quantization import level_count, round_half_up
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_MODES = ("MIN_COMBINED", "MIN_FIRST", "SCALED")
_LEAST_STEP = 1e-30


@tf_op("FakeQuantWithMinMaxArgs")
def fake_quant_by_attributes(op: TFOp, b: Builder, x: Value) -> Value:
    low, high = b.constant(op.attribute("min", -6.0)), b.constant(op.attribute("max", 6.0))
    return fake_quant(op, b, x, low, high)


@tf_op("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(op: TFOp, b: Builder, x: Value, low: Value, high: Value) -> Value:
    bits, narrow = op.attribute("num_bits", 8), op.attribute("narrow_range", False)
    return quantization.fake_quant(b, x, low, high, bits, narrow)


@tf_op("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    op: TFOp, b: Builder, x: Value, low: Value, high: Value, width: Value | None = None
) -> Value:
    bits = op.integer(width) if width else op.attribute("num_bits", 8)
    count, narrow = level_count(bits, 24), op.attribute("narrow_range", False)
    signed, axis = op.attribute("signed_input", True), op.attribute("axis", -1)
    first, last = (narrow - count // 2, count // 2 - 1) if signed else (0, count - 1)
    ties_up = op.choice("round_mode", {"HALF_TO_EVEN": False, "HALF_UP": True}, "HALF_TO_EVEN")
    clips = op.attribute("range_given", width is not None)
    if not clips:
        others = [other for other in range(x.rank) if other != axis]
        low, high = (b.reduce(kind, x, others, True) for kind in (ops.ReduceMin, ops.ReduceMax))
    elif axis != -1:
        low, high = b.along(low, axis, x.rank), b.along(high, axis, x.rank)
    density = _density(b, low, high, first, last)
    scaled = b.mul(x, density)
    scaled = b.emit(ops.Clip(scaled, first, last)) if clips else scaled
    levels = round_half_up(b, scaled) if ties_up else b.emit(ops.Round(scaled))
    if bits <= 8 and x.dtype is DType.F32 and (signed or clips) and ops.all_constant(density):
        step = b.reshape(b.div(1, density), () if axis == -1 else [-1])
        zero = b.full(step.shape, 0, DType.I8 if signed else DType.U8)
        if ops.all_constant(x):
            along = None if axis == -1 else axis
            return b.emit(ops.Dequantize(b.cast(levels, zero.dtype), step, zero, along))
        if not ties_up and (size := ops.constant_scalar(step) or 0) > _LEAST_STEP and axis == -1:
            within = b.emit(ops.Clip(x, first * size, last * size))
            return b.emit(ops.Dequantize(b.emit(ops.Quantize(within, step, zero)), step, zero))
    return b.div(levels, density)


def _density(b: Builder, low: Value, high: Value, first: int, last: int) -> Value:
    """The levels to a unit, with 0 as the zero point. The end that needs coarser steps decides."""
    unbounded = float(np.finfo(low.dtype.numpy).max)
    return b.minimum(
        *(
            b.where(b.less(0, b.mul(end, level)), b.div(level, end), unbounded)
            for end, level in ((low, first), (high, last))
        )
    )


def _round_half_away(b: Builder, x: Value) -> Value:
    return b.mul(b.emit(ops.Sign(x)), round_half_up(b, b.emit(ops.Abs(x))))


@tf_op("QuantizeV2")
def quantize(op: TFOp, b: Builder, x: Value, low: Value, high: Value) -> list[Value]:
    """The levels, and the range that they stand for."""
    mode = op.choice("mode", {name: name for name in _MODES}, "MIN_COMBINED")
    roundings = {"HALF_AWAY_FROM_ZERO": False, "HALF_TO_EVEN": True}
    to_even = op.choice("round_mode", roundings, "HALF_AWAY_FROM_ZERO")
    dtype, axis = op.attribute("T"), op.attribute("axis", -1)
    narrow = op.attribute("narrow_range", False)  # Only SCALED heeds it.
    if dtype.bits > 16 or (mode == "MIN_FIRST" and axis != -1):
        raise UnsupportedError("32-bit levels, and MIN_FIRST along an axis, are not supported")
    first, last = int(np.iinfo(dtype.numpy).min), int(np.iinfo(dtype.numpy).max)
    shape = () if axis == -1 else (x.shape[axis],)
    low, high = (b.reshape(end, shape) for end in (low, high))
    # The range includes zero, and is never empty.
    largest = b.maximum(b.maximum(b.emit(ops.Abs(low)), b.emit(ops.Abs(high))), 1)
    margin, low = b.mul(largest, op.attribute("ensure_minimum_range", 0.01)), b.minimum(low, 0)
    high = b.maximum(b.maximum(high, b.add(low, margin)), 0)

    def spread(vector: Value) -> Value:
        return vector if axis == -1 else b.along(vector, axis, x.rank)

    if mode == "SCALED":
        first += narrow
        density = _density(b, low, high, first, last)
        low, high = b.div(first, density), b.div(last, density)
        scaled = b.mul(x, spread(density))
        levels = b.emit(ops.Round(scaled)) if to_even else _round_half_away(b, scaled)
    elif mode == "MIN_FIRST":
        density = b.div(last - first, b.sub(high, low))
        ends = (_round_half_away(b, b.mul(each, density)) for each in (x, low))
        levels = b.add(b.sub(*ends), first)
    else:
        density = b.div(last - first, b.sub(high, low))
        levels = _round_half_away(b, b.add(b.mul(b.sub(x, spread(low)), spread(density)), first))
    return [b.cast(b.emit(ops.Clip(levels, first, last)), dtype), low, high]


@tf_op("Dequantize")
def dequantize(op: TFOp, b: Builder, x: Value, low: Value, high: Value) -> Value:
    mode = op.choice("mode", {name: name for name in _MODES}, "MIN_COMBINED")
    limits, narrow = np.iinfo(x.dtype.numpy), op.attribute("narrow_range", False)
    axis = None if op.attribute("axis", -1) == -1 else op.attribute("axis")
    low, high = (b.reshape(end, () if axis is None else (x.shape[axis],)) for end in (low, high))
    if op.attribute("dtype", DType.F32) is not DType.F32:
        raise UnsupportedError("dtype must be float32")

    def real(step: Value, zero: Value) -> Value:
        return b.emit(ops.Dequantize(x, step, b.cast(zero, x.dtype), axis))

    if mode == "SCALED":
        step = b.div(high, limits.max)
        step = b.maximum(step, b.div(low, limits.min + narrow)) if limits.min else step
        return real(step, b.full(step.shape, 0))
    step, offset = b.div(b.sub(high, low), limits.max - limits.min), low
    if mode == "MIN_FIRST":
        if axis is not None:
            raise UnsupportedError("MIN_FIRST is supported with one range for the whole tensor")
        # The range moves until zero lies on a level.
        levels = _round_half_away(b, b.div(low, step))
        known = ops.constant_scalar(levels)
        if known is not None and 0 <= -known <= limits.max - limits.min:
            return real(step, b.sub(limits.min, levels))
        offset = b.where(b.equal(step, 0), low, b.mul(levels, step))
    offset = offset if axis is None else b.along(offset, axis, x.rank)
    return b.add(real(step, b.full(step.shape, limits.min)), offset)
