"""Ops that combine or rank the elements along axes."""

from __future__ import annotations

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas import segments, statistics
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
    if ops.all_constant(axes) or axes.type.size == 0:
        listed = op.integers(axes) if axes.type.size else ()
        return _reduced(op, b, x, {normalize_axis(axis, x.rank) for axis in listed}, keeps)
    # Each axis becomes two, of which the second is reduced. The data say which has the size 1.
    count = axes.type.size
    if not (keeps or (isinstance(count, int) and count <= x.rank)):
        raise UnsupportedError("the number of axes must be fixed, or keep_dims be set")
    named = b.binary(ops.Mod, b.reshape(b.cast(axes, DType.I64), [count]), x.rank)
    is_named = b.less(0, segments.segment_sizes(b, named, x.rank))
    sizes = b.sizes(x.shape)
    kept, merged = op.sizes(b.where(is_named, 1, sizes)), op.sizes(b.where(is_named, sizes, 1))
    pairs = b.reshape(x, [size for pair in zip(kept, merged, strict=True) for size in pair])
    y = _reduced(op, b, pairs, set(range(1, pairs.rank, 2)), keeps=False)
    if keeps:
        return y
    others = b.narrow(segments.sorting_order(b, [is_named]), 0, 0, x.rank - count)
    return b.reshape(y, op.sizes(b.emit(ops.Gather(sizes, others))))


def _reduced(op: TFOp, b: Builder, x: Value, positions: set[int], keeps: bool) -> Value:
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
