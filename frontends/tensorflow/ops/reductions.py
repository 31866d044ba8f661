"""Ops that combine or rank the elements along axes."""

from __future__ import annotations

from irgraph import ops
from irgraph.formulas import statistics
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.axes import normalize_axis
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_NUMERIC: dict[str, type[ops.Reduce]] = {
    "Max": ops.ReduceMax,
    "Mean": ops.ReduceMean,
    "Min": ops.ReduceMin,
    "Prod": ops.ReduceProd,
    "Sum": ops.ReduceSum,
}
_FORMULAS = {
    "All": statistics.all_true,
    "Any": statistics.any_true,
    "EuclideanNorm": statistics.euclidean_norm,
}


@tf_op(*_NUMERIC, *_FORMULAS)
def reduce(op: TFOp, b: Builder, x: Value, axes: Value) -> Value:
    keeps = op.attribute("keep_dims", False)
    positions = {normalize_axis(axis, x.rank) for axis in op.integers(axes)}
    if op.type in _FORMULAS:
        return _FORMULAS[op.type](b, x, positions, keeps)
    if all(x.shape[axis] == 1 for axis in positions):
        # Nothing is combined, so a size stays known, as in the length of a vectorized_map.
        return x if keeps else b.squeeze(x, positions)
    return b.reduce(_NUMERIC[op.type], x, positions, keeps)


@tf_op("L2Loss")
def l2_loss(op: TFOp, b: Builder, x: Value) -> Value:
    return b.div(b.reduce(ops.ReduceSum, b.mul(x, x), range(x.rank)), 2)


@tf_op("ArgMax", "ArgMin")
def arg_reduce(op: TFOp, b: Builder, x: Value, axis: Value) -> Value:
    kind, dtype = ops.ArgMax if op.type == "ArgMax" else ops.ArgMin, DType.I64
    return statistics.position_of(b, kind, x, op.integer(axis), op.attribute("output_type", dtype))


@tf_op("Cumsum", "Cumprod")
def cumulative(op: TFOp, b: Builder, x: Value, axis: Value) -> Value:
    exclusive, reverse = op.attribute("exclusive", False), op.attribute("reverse", False)
    if op.type == "Cumprod":
        return statistics.cumulative_product(b, x, op.integer(axis), exclusive, reverse)
    return b.emit(ops.CumSum(x, op.axis(axis, x.rank), exclusive, reverse))


@tf_op("TopK", "TopKV2")
def top_k(op: TFOp, b: Builder, x: Value, k: Value | None = None) -> list[Value]:
    op.attribute("sorted", True)  # Without it any order will do, and so will the sorted one.
    values, indices = b.emit_all(ops.TopK(x, op.attribute("k") if k is None else op.size(k)))
    return [values, b.cast(indices, op.attribute("index_type", DType.I32))]
