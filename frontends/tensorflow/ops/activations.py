"""Activation functions."""

from __future__ import annotations

from irgraph import ops
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder

_PLAIN: dict[str, type[ops.Unary]] = {
    "Elu": ops.Elu,
    "Selu": ops.Selu,
    "Sigmoid": ops.Sigmoid,
    "Softplus": ops.Softplus,
    "Softsign": ops.Softsign,
}


@tf_op(*_PLAIN)
def activation(op: TFOp, b: Builder, x: Value) -> Value:
    return b.emit(_PLAIN[op.type](x))


@tf_op("Relu")
def relu(op: TFOp, b: Builder, x: Value) -> Value:
    return b.emit(ops.Relu(x)) if x.dtype.is_float else b.maximum(x, 0)


@tf_op("Relu6")
def relu6(op: TFOp, b: Builder, x: Value) -> Value:
    return b.emit(ops.Clip(x, 0.0, 6.0)) if x.dtype.is_float else b.minimum(b.maximum(x, 0), 6)


@tf_op("LeakyRelu")
def leaky_relu(op: TFOp, b: Builder, x: Value) -> Value:
    return b.emit(ops.LeakyRelu(x, op.attribute("alpha", 0.2)))


@tf_op("Softmax", "LogSoftmax")
def softmax(op: TFOp, b: Builder, logits: Value) -> Value:
    kind = ops.Softmax if op.type == "Softmax" else ops.LogSoftmax
    return b.emit(kind(logits, logits.rank - 1))


@tf_op("SoftmaxCrossEntropyWithLogits")
def cross_entropy(op: TFOp, b: Builder, logits: Value, labels: Value) -> list[Value]:
    surprise = b.emit(ops.Neg(b.emit(ops.LogSoftmax(logits, 1))))
    loss = b.reduce(ops.ReduceSum, b.mul(labels, surprise), [1])
    return [loss, b.sub(b.emit(ops.Softmax(logits, 1)), labels)]
