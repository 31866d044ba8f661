"""The ops that quantisation-aware training leaves in a graph."""

from __future__ import annotations

import numpy as np

from irgraph import ops
from irgraph.formulas import quantization
from irgraph.formulas.quantization import level_count, round_half_up
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder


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
