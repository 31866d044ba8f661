"""Ops that read a shape, or make a tensor from one."""

from __future__ import annotations

from irgraph import ops
from irgraph.formulas import movement
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir import dims
from irgraph.ir.graph import Value
from irgraph.ir.types import DType, broadcast_shapes
from irgraph.transform.builder import Builder


@tf_op("Shape", "ShapeN")
def shape(op: TFOp, b: Builder, *inputs: Value) -> list[Value]:
    return [b.sizes(x.shape, op.attribute("out_type", DType.I32)) for x in inputs]


@tf_op("Size")
def size(op: TFOp, b: Builder, x: Value) -> Value:
    return b.sizes(x.type.size, op.attribute("out_type", DType.I32))


@tf_op("Rank")
def rank(op: TFOp, b: Builder, x: Value) -> Value:
    return b.sizes(x.rank, DType.I32)


@tf_op("BroadcastArgs")
def broadcast_args(op: TFOp, b: Builder, left: Value, right: Value) -> Value:
    return b.sizes(broadcast_shapes(op.sizes(left), op.sizes(right)), left.dtype)


@tf_op("BroadcastTo")
def broadcast_to(op: TFOp, b: Builder, x: Value, shape: Value) -> Value:
    return b.broadcast_to(x, op.sizes(shape))


@tf_op("Fill")
def fill(op: TFOp, b: Builder, shape: Value, value: Value) -> Value:
    op.attribute("index_type", DType.I32)
    return b.broadcast_to(b.reshape(value, ()), op.sizes(shape))


@tf_op("ZerosLike", "OnesLike")
def filled_like(op: TFOp, b: Builder, x: Value) -> Value:
    return b.full(x.shape, op.type == "OnesLike", x.dtype)


@tf_op("Range")
def arange(op: TFOp, b: Builder, start: Value, limit: Value, delta: Value) -> Value:
    return movement.arange(b, start, limit, delta, op.size)


@tf_op("LinSpace")
def linspace(op: TFOp, b: Builder, start: Value, stop: Value, num: Value) -> Value:
    count = op.size(num)
    delta = b.div(b.sub(stop, start), dims.maximum(count - 1, 1))
    return b.add(b.mul(b.cast(b.emit(ops.Range(count)), start.dtype), delta), start)


@tf_op("Reshape")
def reshape(op: TFOp, b: Builder, x: Value, shape: Value) -> Value:
    return movement.reshape(b, x, shape, op.size)


@tf_op("ExpandDims")
def expand_dims(op: TFOp, b: Builder, x: Value, axis: Value) -> Value:
    return b.expand_dims(x, op.integer(axis))


@tf_op("Squeeze")
def squeeze(op: TFOp, b: Builder, x: Value) -> Value:
    return movement.squeeze(b, x, op.attribute("squeeze_dims", ()))
