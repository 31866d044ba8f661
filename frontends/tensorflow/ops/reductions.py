"""Ops that combine or rank the elements along axes."""

from __future__ import annotations

from collections.abc import Sequence

from irgraph import ops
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


def _reduce(op: TFOp, b: Builder, kind: type[ops.Reduce], x: Value, axes: Value) -> Value:
    keeps = op.attribute("keep_dims", False)
    positions = {normalize_axis(axis, x.rank) for axis in op.integers(axes)}
    if all(x.shape[axis] == 1 for axis in positions):
        # Nothing is combined, so a size stays known, as in the length of a vectorized_map.
        return x if keeps else b.squeeze(x, positions)
    return b.reduce(kind, x, positions, keeps)


@tf_op(*_NUMERIC)
def numeric(op: TFOp, b: Builder, x: Value, axes: Value) -> Value:
    return _reduce(op, b, _NUMERIC[op.type], x, axes)


@tf_op("Any")
def any_true(op: TFOp, b: Builder, x: Value, axes: Value) -> Value:
    # A count, unlike a maximum, exists for an empty axis too.
    return b.less(0, _reduce(op, b, ops.ReduceSum, b.cast(x, DType.F32), axes))


@tf_op("All")
def all_true(op: TFOp, b: Builder, x: Value, axes: Value) -> Value:
    return b.emit(ops.Not(any_true(op, b, b.emit(ops.Not(x)), axes)))


@tf_op("EuclideanNorm")
def euclidean_norm(op: TFOp, b: Builder, x: Value, axes: Value) -> Value:
    return b.emit(ops.Sqrt(_reduce(op, b, ops.ReduceSum, b.mul(x, x), axes)))


@tf_op("L2Loss")
def l2_loss(op: TFOp, b: Builder, x: Value) -> Value:
    return b.div(b.reduce(ops.ReduceSum, b.mul(x, x), range(x.rank)), 2)


@tf_op("ArgMax", "ArgMin")
def arg_reduce(op: TFOp, b: Builder, x: Value, axis: Value) -> Value:
    kind, position = ops.ArgMax if op.type == "ArgMax" else ops.ArgMin, op.axis(axis, x.rank)
    numbers = b.cast(x, DType.F32) if x.dtype is DType.BOOL else x
    found = b.squeeze(b.emit(kind(numbers, position)), [position])
    return b.cast(found, op.attribute("output_type", DType.I64))


@tf_op("Cumsum")
def cumulative_sum(op: TFOp, b: Builder, x: Value, axis: Value) -> Value:
    exclusive, reverse = op.attribute("exclusive", False), op.attribute("reverse", False)
    return b.emit(ops.CumSum(x, op.axis(axis, x.rank), exclusive, reverse))


@tf_op("Cumprod")
def cumulative_product(op: TFOp, b: Builder, x: Value, axis: Value) -> Value:
    position, exclusive = op.axis(axis, x.rank), op.attribute("exclusive", False)

    def step(
        body: Builder, states: Sequence[Value], elements: Sequence[Value]
    ) -> tuple[list[Value], list[Value]]:
        product = body.mul(states[0], elements[0])
        return [product], [states[0] if exclusive else product]

    lines = b.move_axis(x, position, 0)
    ones = b.full(lines.shape[1:], 1, x.dtype)
    _, (products,) = b.scan(step, [ones], [lines], op.attribute("reverse", False))
    return b.move_axis(products, 0, position)


@tf_op("TopK", "TopKV2")
def top_k(op: TFOp, b: Builder, x: Value, k: Value | None = None) -> list[Value]:
    op.attribute("sorted", True)  # Without it any order will do, and so will the sorted one.
    values, indices = b.emit_all(ops.TopK(x, op.attribute("k") if k is None else op.size(k)))
    return [values, b.cast(indices, op.attribute("index_type", DType.I32))]


@tf_op("LowerBound", "UpperBound")
def search_sorted(op: TFOp, b: Builder, sorted_rows: Value, values: Value) -> Value:
    kind = ops.Less if op.type == "LowerBound" else ops.LessEqual
    before = b.binary(kind, b.expand_dims(sorted_rows, 1), b.expand_dims(values, 2))
    return b.reduce(ops.ReduceSum, b.cast(before, op.attribute("out_type", DType.I32)), [2])
