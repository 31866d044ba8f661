"""Sparse tensors, which a graph passes around as coordinates, values and a dense shape."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from irgraph import ops
from irgraph.formulas import indexing, segments
from irgraph.formulas.indexing import columns, nonzero, take
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir import dims
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_MEMBERSHIPS = {"a-b": (1,), "b-a": (2,), "intersection": (3,), "union": (1, 2, 3)}
"""What each operation keeps: 1 is in the first set alone, 2 in the second alone, 3 in both."""


def packed_rows(b: Builder, rows: Value, values: Value, sizes: Sequence[Value]) -> list[Value]:
    """The sparse tensor whose lines start with the values that `rows`, which rises, gives them.

    `sizes` are those of the axes before the last, which is as long as the fullest line.
    """
    starts = segments.run_starts(b, [rows])
    runs = b.sub(b.emit(ops.CumSum(b.cast(starts, DType.I64), 0)), 1)
    places = segments.places_in_rows(b, nonzero(b, starts), runs)
    indices = b.stack([*indexing.unravel(b, rows, sizes), places], 1)
    return [indices, values, b.stack([*sizes, segments.extent(b, places)], 0)]


@tf_op("SparseToDense")
def to_dense(
    op: TFOp, b: Builder, indices: Value, shape: Value, values: Value, default: Value
) -> Value:
    indices = indices if indices.rank == 2 else b.reshape(indices, (indices.type.size, 1))
    return indexing.scatter_update(b, b.broadcast_to(default, op.sizes(shape)), indices, values)


@tf_op("SparseReshape")
def reshape(op: TFOp, b: Builder, indices: Value, shape: Value, new_shape: Value) -> list[Value]:
    old, wanted = columns(b, shape), columns(b, new_shape)
    given = reduce(b.mul, (b.where(b.less(size, 0), 1, size) for size in wanted))
    inferred = b.div(reduce(b.mul, old), b.maximum(given, 1))
    new = [b.where(b.less(size, 0), inferred, size) for size in wanted]
    coordinates = [b.index(indices, 1, axis) for axis in range(len(old))]
    positions = indexing.ravel(b, coordinates, old)
    return [b.stack(indexing.unravel(b, positions, new), 1), b.stack(new, 0)]


@tf_op("SparseReorder")
def reorder(op: TFOp, b: Builder, indices: Value, values: Value, shape: Value) -> list[Value]:
    order = segments.sorting_order(b, [indexing.ravel(b, columns(b, indices), columns(b, shape))])
    return [take(b, indices, order), take(b, values, order)]


@tf_op("SparseFillEmptyRows")
def fill_empty_rows(
    op: TFOp, b: Builder, indices: Value, values: Value, shape: Value, default: Value
) -> list[Value]:
    count = op.size(b.index(shape, 0, 0))
    is_empty = b.equal(segments.segment_sizes(b, b.index(indices, 1, 0), count), 0)
    added = nonzero(b, is_empty)
    all_indices = b.concat(
        [indices, b.pad(b.expand_dims(added, 1), {1: (0, indices.shape[1] - 1)})], 0
    )
    all_values = b.concat([values, b.broadcast_to(default, added.shape)], 0)
    order = segments.sorting_order(b, [b.index(all_indices, 1, 0)])
    moves = b.narrow(indexing.inverse_permutation(b, order), 0, 0, values.shape[0])
    return [take(b, all_indices, order), take(b, all_values, order), is_empty, moves]


@tf_op("SparseTensorDenseAdd")
def add_dense(op: TFOp, b: Builder, indices: Value, values: Value, shape: Value, y: Value) -> Value:
    return indexing.scatter_update(b, y, indices, values, "add")


@tf_op("SparseTensorDenseMatMul")
def times_dense(
    op: TFOp, b: Builder, indices: Value, values: Value, shape: Value, y: Value
) -> Value:
    outer = int(op.attribute("adjoint_a", False))
    y = b.transpose(y, (1, 0)) if op.attribute("adjoint_b", False) else y
    terms = b.mul(b.expand_dims(values, 1), take(b, y, b.index(indices, 1, 1 - outer)))
    count = op.size(b.index(shape, 0, outer))
    return segments.segment_reduce(b, terms, b.index(indices, 1, outer), count)


class _Sets(NamedTuple):
    """The elements of the sets that lie along a tensor's last axis."""

    rows: Value
    values: Value
    sizes: list[Value]


def _sets(b: Builder, *parts: Value) -> _Sets:
    if len(parts) == 3:
        sizes = columns(b, parts[2])[:-1]
        return _Sets(indexing.ravel(b, columns(b, parts[0])[:-1], sizes), parts[1], sizes)
    (x,) = parts
    lines = b.expand_dims(b.emit(ops.Range(dims.product(x.shape[:-1]))), 1)
    rows = b.broadcast_to(lines, (lines.shape[0], x.shape[-1]))
    rows, values = (b.reshape(each, [x.type.size]) for each in (rows, x))
    return _Sets(rows, values, [b.sizes(size) for size in x.shape[:-1]])


@tf_op(*(f"{kinds}SetOperation" for kinds in ("DenseToDense", "DenseToSparse", "SparseToSparse")))
def set_operation(op: TFOp, b: Builder, *inputs: Value) -> list[Value]:
    wanted = op.choice("set_operation", _MEMBERSHIPS)
    cut = 1 if op.type.startswith("Dense") else 3
    first, second = _sets(b, *inputs[:cut]), _sets(b, *inputs[cut:])
    keys = [b.concat(pair, 0) for pair in zip(first[:2], second[:2], strict=True)]
    order = segments.sorting_order(b, keys)
    rows, values = (take(b, key, order) for key in keys)
    # The order is stable, so in a run of equal elements those of the first set lead.
    starts = nonzero(b, segments.run_starts(b, [rows, values]))
    bounds = b.concat([starts, b.sizes(order.shape)], 0)
    ends = b.sub(b.narrow(bounds, 0, 1, starts.shape[0]), 1)
    is_first = b.less(order, first.values.shape[0])
    in_first, in_second = take(b, is_first, starts), b.emit(ops.Not(take(b, is_first, ends)))
    membership = b.add(b.cast(in_first, DType.I64), b.mul(b.cast(in_second, DType.I64), 2))
    is_kept = take(b, b.constant([code in wanted for code in range(4)]), membership)
    kept = take(b, starts, nonzero(b, is_kept))
    return packed_rows(b, take(b, rows, kept), take(b, values, kept), first.sizes)


@tf_op("SetSize")
def set_size(op: TFOp, b: Builder, indices: Value, values: Value, shape: Value) -> Value:
    sets, sizes = _sets(b, indices, values, shape), op.sizes(shape)[:-1]
    rows = take(b, sets.rows, segments.distinct(b, sets[:2]).firsts)
    counts = segments.segment_sizes(b, rows, dims.product(sizes))
    return b.cast(b.reshape(counts, sizes), DType.I32)


@tf_op("CTCGreedyDecoder")
def greedy_decoder(op: TFOp, b: Builder, logits: Value, lengths: Value) -> list[Value]:
    steps, batch, classes = logits.shape
    blank = op.attribute("blank_index", -1)
    scores = b.transpose(logits, (1, 0, 2))
    labels = b.squeeze(b.emit(ops.ArgMax(scores, 2)), [2])
    within = b.less(b.emit(ops.Range(steps)), b.expand_dims(b.cast(lengths, DType.I64), 1))
    skipped = b.equal(labels, blank + classes if blank < 0 else blank)
    if op.attribute("merge_repeated", False):
        before = b.narrow(b.pad(labels, {1: (1, 0)}, value=-1), 1, 0, steps)
        skipped = b.binary(ops.Or, skipped, b.equal(labels, before))
    kept = nonzero(b, b.binary(ops.And, within, b.emit(ops.Not(skipped))))
    values = take(b, b.reshape(labels, [batch * steps]), kept)
    peaks = b.where(within, b.reduce(ops.ReduceMax, scores, [2]), 0)
    cost = b.emit(ops.Neg(b.reduce(ops.ReduceSum, peaks, [1], keepdims=True)))
    return [*packed_rows(b, b.div(kept, steps), values, [b.sizes(batch)]), cost]
