"""The ops that quantisation-aware training leaves in a graph."""

from __future__ import annotations

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder


def _levels(op: TFOp, limit: int) -> int:
    bits = op.attribute("num_bits", 8)
    if not 1 < bits <= limit:
        raise UnsupportedError(f"num_bits must be between 2 and {limit}, not {bits}")
    return 1 << bits


@tf_op("FakeQuantWithMinMaxArgs")
def fake_quant_by_attributes(op: TFOp, b: Builder, x: Value) -> Value:
    low, high = b.constant(op.attribute("min", -6.0)), b.constant(op.attribute("max", 6.0))
    return fake_quant(op, b, x, low, high)


@tf_op("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(op: TFOp, b: Builder, x: Value, low: Value, high: Value) -> Value:
    first, last = int(op.attribute("narrow_range", False)), _levels(op, 16) - 1
    # The range is nudged until 0 lies on a level. An empty range gives zeros.
    scale = b.div(b.sub(high, low), last - first)
    divisor = b.where(b.equal(scale, 0), 1, scale)
    zero_point = _round_half_up(b, b.emit(ops.Clip(b.sub(first, b.div(low, divisor)), first, last)))
    step, zero = ops.constant_scalar(scale), ops.constant_scalar(zero_point)
    if step is not None and zero is not None and step > 0:
        return b.emit(ops.FakeQuant(x, step, int(zero), first, last))
    level = b.emit(ops.Clip(b.add(_round_half_up(b, b.div(x, divisor)), zero_point), first, last))
    return b.mul(b.sub(level, zero_point), scale)


def _round_half_up(b: Builder, x: Value) -> Value:
    return b.emit(ops.Floor(b.add(x, 0.5)))


@tf_op("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(op: TFOp, b: Builder, x: Value, low: Value, high: Value) -> Value:
    levels, narrow = _levels(op, 24), op.attribute("narrow_range", False)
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
    return b.div(_round_half_up(b, scaled) if ties_up else b.emit(ops.Round(scaled)), density)
