"""Softmax, and batch and local response normalisation."""

from __future__ import annotations

from irgraph import ops
from irgraph.formulas import statistics
from irgraph.formulas.attention import softmax
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.frontends.tensorflow.ops.windows import read_layout
from irgraph.ir import dims
from irgraph.ir.graph import Value
from irgraph.ops.normalization import standardize
from irgraph.transform.builder import Builder


@tf_op("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def fused_batch_norm(
    op: TFOp, b: Builder, x: Value, scale: Value, offset: Value, mean: Value, variance: Value
) -> list[Value]:
    axis = read_layout(op, x).index("C")
    epsilon, factor = op.attribute("epsilon", 1e-4), op.attribute("exponential_avg_factor", 1.0)
    # Half-precision data is normalised in the precision of its parameters.
    wide = b.cast(x, scale.dtype)
    if not op.attribute("is_training", True):
        y = b.emit(ops.BatchNorm(wide, scale, offset, mean, variance, axis=axis, epsilon=epsilon))
        return [b.cast(y, x.dtype), mean, variance]
    others = [other for other in range(x.rank) if other != axis]
    y = b.emit(ops.ScaleBias(standardize(b, wide, others, epsilon), scale, offset, axis=axis))
    centre, spread = b.reduce(ops.ReduceMean, wide, others), statistics.variance(b, wide, others)

    def updated(running: Value, batch: Value) -> Value:
        return batch if factor == 1 else b.add(b.mul(running, 1 - factor), b.mul(batch, factor))

    count = dims.product(x.shape[other] for other in others)
    unbiased = b.div(b.mul(spread, count), dims.maximum(count - 1, 1))
    return [b.cast(y, x.dtype), updated(mean, centre), updated(variance, unbiased)]


@tf_op("BatchNormWithGlobalNormalization")
def global_batch_norm(
    op: TFOp, b: Builder, x: Value, mean: Value, variance: Value, beta: Value, gamma: Value
) -> Value:
    scale = gamma if op.attribute("scale_after_normalization") else None
    epsilon = op.attribute("variance_epsilon")
    return b.emit(ops.BatchNorm(x, scale, beta, mean, variance, axis=x.rank - 1, epsilon=epsilon))


@tf_op("LRN")
def local_response_norm(op: TFOp, b: Builder, x: Value) -> Value:
    defaults = {"bias": 1.0, "alpha": 1.0, "beta": 0.5}
    scalars = (op.attribute(name, default) for name, default in defaults.items())
    return statistics.local_response_norm(b, x, op.attribute("depth_radius", 5), *scalars)


@tf_op("Softmax", "LogSoftmax")
def shares(op: TFOp, b: Builder, logits: Value) -> Value:
    return softmax(b, logits, -1, ops.Softmax if op.type == "Softmax" else ops.LogSoftmax)


@tf_op("SoftmaxCrossEntropyWithLogits")
def cross_entropy(op: TFOp, b: Builder, logits: Value, labels: Value) -> list[Value]:
    surprise = b.emit(ops.Neg(b.emit(ops.LogSoftmax(logits, 1))))
    loss = b.reduce(ops.ReduceSum, b.mul(labels, surprise), [1])
    return [loss, b.sub(b.emit(ops.Softmax(logits, 1)), labels)]
