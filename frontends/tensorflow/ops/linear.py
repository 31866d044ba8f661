"""Matrix products, bands and determinants."""

from __future__ import annotations

from irgraph import ops
from irgraph.formulas import linear
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder


@tf_op("MatMul")
def matmul(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return linear.matmul(b, x, y, *(op.attribute(f"transpose_{side}", False) for side in "ab"))


@tf_op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    x, y = (b.cast(factor, op.attribute("Tout", x.dtype)) for factor in (x, y))
    return linear.matmul(b, x, y, op.attribute("adj_x", False), op.attribute("adj_y", False))


@tf_op("Einsum")
def einsum(op: TFOp, b: Builder, *inputs: Value) -> Value:
    return linear.einsum(b, op.attribute("equation", ""), *inputs)


@tf_op("MatrixBandPart")
def band_part(op: TFOp, b: Builder, x: Value, num_lower: Value, num_upper: Value) -> Value:
    return linear.band(b, x, num_lower, num_upper)


@tf_op("MatrixDeterminant")
def determinant(op: TFOp, b: Builder, x: Value) -> Value:
    return b.emit(ops.Determinant(x))


@tf_op("Cross")
def cross(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return linear.cross(b, x, y)
