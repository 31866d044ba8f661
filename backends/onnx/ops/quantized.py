"""Integer levels. ONNX Runtime runs Dequantize, a layer and Quantize as one integer kernel."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.onnx.emitter import Emitter
from irgraph.backends.onnx.schema import Wire
from irgraph.backends.onnx.table import emits
from irgraph.ir.graph import Node, Value
from irgraph.ir.types import DType

# ONNX Runtime has no kernels for the newest opset.
_NARROW, _WIDE = range(28), range(21, 28)


def _axis(op: ops.Quantize | ops.Dequantize) -> dict[str, int]:
    return {} if op.axis is None else {"axis": op.axis}


@emits(ops.Quantize, dtypes={DType.F32}, versions=_WIDE)  # Tried last.
@emits(
    ops.Quantize,
    dtypes={DType.F32},
    when=lambda op: op.zero_point.dtype.bits == 8,
    versions=_NARROW,
)
def _quantize(op: ops.Quantize, e: Emitter) -> Wire:
    return e.op("QuantizeLinear", *op.operands, **_axis(op))


def _has_no_zero_point(op: ops.Dequantize) -> bool:
    zeros = ops.constant_array(op.zero_point)
    return zeros is not None and not zeros.any()


@emits(ops.Dequantize, dtypes={DType.I16, DType.U16}, versions=_WIDE)
@emits(ops.Dequantize, dtypes={DType.I32}, when=_has_no_zero_point, versions=_NARROW)
@emits(ops.Dequantize, dtypes={DType.I8, DType.U8}, versions=_NARROW)
def _dequantize(op: ops.Dequantize, e: Emitter) -> Wire:
    result = e.node.result
    zero_point = None if op.x.dtype is DType.I32 else op.zero_point
    real = e.op("DequantizeLinear", op.x, op.scale, zero_point, **_axis(op))
    if any(_multiplies_floats(user, result) for user in result.users):
        # ONNX Runtime would fuse the matrix into a product that also rounds the other side.
        return e.squeeze(e.unsqueeze(real, 0), 0)
    return real


def _multiplies_floats(node: Node, matrix: Value) -> bool:
    op = node.op
    if not isinstance(op, ops.MatMul | ops.Dense) or op.operands[1] is not matrix:
        return False
    return op.x.producer(ops.Dequantize) is None


@emits(ops.DynamicDense, dtypes={DType.F32}, versions=_NARROW)
def _dynamic_dense(op: ops.DynamicDense, e: Emitter) -> Wire:
    levels, step, zero = e.op_with_outputs(3, "DynamicQuantizeLinear", op.x)
    sums = e.cast(e.op("MatMulInteger", levels, op.weight, zero), DType.F32)
    product = e.op("Mul", sums, e.op("Mul", step, op.scale))
    return e.op("Add", product, op.bias) if op.bias else product
