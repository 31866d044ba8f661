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


@tf_op("FakeQuantWithMinMaxArgs")
def fake_quant_by_attributes(op: TFOp, b: Builder, x: Value) -> Value:
    low, high = b.constant(op.attribute("min", -6.0)), b.constant(op.attribute("max", 6.0))
    return fake_quant(op, b, x, low, high)


@tf_op("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(op: TFOp, b: Builder, x: Value, low: Value, high: Value) -> Value:
    bits, narrow = op.attribute("num_bits", 8), op.attribute("narrow_range", False)
    return quantization.fake_quant(b, x, low, high, bits, narrow)


@tf_op("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(op: TFOp, b: Builder, x: Value, low: Value, high: Value) -> Value:
    levels, narrow = (
        level_count(op.attribute("num_bits", 8), 24),
        op.attribute("narrow_range", False),
    )
    signed, axis = op.attribute("signed_input", True), op.attribute("axis", -1)
    first, last = (narrow - levels // 2, levels // 2 - 1) if signed else (0, levels - 1)
    ties_up = op.choice("round_mode", {"HALF_TO_EVEN": False, "HALF_UP": True}, "HALF_TO_EVEN")
    clips = op.attribute("range_given", False)
    if not clips:
        others = [other for other in range(x.rank) if other != axis]
        low, high = (b.reduce(kind, x, others, True) for kind in (ops.ReduceMin, ops.ReduceMax))
    elif axis != -1:
        low, high = b.along(low, axis, x.rank), b.along(high, axis, x.rank)
    # The end that needs the coarser steps decides.
    unbounded = float(np.finfo(x.dtype.numpy).max)
    density = b.minimum(
        *(
            b.where(b.less(0, b.mul(end, level)), b.div(level, end), unbounded)
            for end, level in ((low, first), (high, last))
        )
    )
    scaled = b.mul(x, density)
    scaled = b.emit(ops.Clip(scaled, first, last)) if clips else scaled
    return b.div(round_half_up(b, scaled) if ties_up else b.emit(ops.Round(scaled)), density)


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
        levels = b.mul(b.emit(ops.Sign(low)), round_half_up(b, b.emit(ops.Abs(b.div(low, step)))))
        known = ops.constant_scalar(levels)
        if known is not None and 0 <= -known <= limits.max - limits.min:
            return real(step, b.sub(limits.min, levels))
        offset = b.where(b.equal(step, 0), low, b.mul(levels, step))
    offset = offset if axis is None else b.along(offset, axis, x.rank)
    return b.add(real(step, b.full(step.shape, limits.min)), offset)
