"""Operators that pick or place elements by index."""

from __future__ import annotations

from irgraph import ops
from irgraph.formulas import indexing, linear, segments
from irgraph.frontends.tflite.convert.converters import Levels, converts, moves
from irgraph.frontends.tflite.convert.operation import LiteOp
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.indexing import Reduction
from irgraph.transform.builder import Builder

_SEGMENTS: dict[str, Reduction] = {
    "UNSORTED_SEGMENT_MAX": "max",
    "UNSORTED_SEGMENT_MIN": "min",
    "UNSORTED_SEGMENT_PROD": "multiply",
    "UNSORTED_SEGMENT_SUM": "add",
}


@moves("GATHER")
def gather(op: LiteOp, b: Builder, x: Value, indices: Value) -> Value:
    return indexing.gather(b, x, indices, op.options.axis, op.options.batch_dims)


@moves("GATHER_ND")
def gather_nd(op: LiteOp, b: Builder, x: Value, indices: Value) -> Value:
    return indexing.gather_nd(b, x, indices)


@converts("EMBEDDING_LOOKUP", levels=Levels.SHARED)
def embedding(op: LiteOp, b: Builder, indices: Value, table: Value) -> Value:
    stored = op.operator.inputs[1]
    if not (stored and stored.data and stored.grid and stored.grid.block):
        return indexing.gather(b, table, indices)
    # So that a target dequantises these rows, and not the whole table.
    blocks = table.shape[0], -1
    levels = b.reshape(b.constant(stored.data, weight=stored.name), (*blocks, stored.grid.block))
    scales = b.reshape(b.constant(stored.grid.scale), (*blocks, 1))
    rows = (b.cast(indexing.gather(b, each, indices), DType.F32) for each in (levels, scales))
    return b.reshape(b.mul(*rows), (*indices.shape, table.shape[1]))


@converts("HASHTABLE_LOOKUP", levels=Levels.STORED)
def rows_by_key(op: LiteOp, b: Builder, x: Value, keys: Value, rows: Value) -> list[Value]:
    """The keys are sorted. One that is missing gives a blank row, and 0 for a hit."""
    places, blank = b.emit(ops.Lookup(x, keys)), "" if rows.dtype is DType.STRING else 0
    table = b.concat([rows, b.broadcast_to(b.constant(blank, rows.dtype), (1, *rows.shape[1:]))], 0)
    return [b.emit(ops.Gather(table, places)), b.cast(b.less(places, keys.shape[0]), DType.U8)]


@converts("ONE_HOT", levels=Levels.STORED)
def one_hot(op: LiteOp, b: Builder, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    return indexing.one_hot(b, indices, op.size(depth), on, off, op.options.axis)


@converts("WHERE", levels=Levels.STORED)
def true_positions(op: LiteOp, b: Builder, x: Value) -> Value:
    return indexing.true_positions(b, x)


@converts("BUCKETIZE")
def bucketize(op: LiteOp, b: Builder, x: Value) -> Value:
    wide = x.dtype if x.dtype is DType.F64 else DType.F32
    return indexing.digitize(b, b.cast(x, wide), b.constant(op.options.boundaries, wide))


@converts("SCATTER_ND", levels=Levels.STORED)
def scatter(op: LiteOp, b: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    return indexing.scatter_sum(b, indices, updates, op.sizes(shape))


@moves("SPARSE_TO_DENSE")
def sparse_to_dense(
    op: LiteOp, b: Builder, indices: Value, shape: Value, values: Value, default: Value
) -> Value:
    indices = indices if indices.rank == 2 else b.reshape(indices, (indices.type.size, 1))
    values = b.broadcast_to(values, indices.shape[:1])
    return indexing.scatter_update(b, b.broadcast_to(default, op.sizes(shape)), indices, values)


@converts("SEGMENT_SUM")
def sorted_segments(op: LiteOp, b: Builder, x: Value, ids: Value) -> Value:
    return segments.segment_reduce(b, x, ids, b.bind_size(segments.extent(b, ids)))


@converts(*_SEGMENTS)
def counted_segments(op: LiteOp, b: Builder, x: Value, ids: Value, count: Value) -> Value:
    return segments.segment_reduce(b, x, ids, op.size(count), _SEGMENTS[op.type])


@converts("UNIQUE", levels=Levels.STORED)
def unique(op: LiteOp, b: Builder, x: Value) -> list[Value]:
    firsts, groups = segments.distinct(b, [x])
    return [b.emit(ops.Gather(x, firsts)), b.cast(groups, op.result_dtype(1))]


@converts("MATRIX_DIAG", levels=Levels.STORED)
def diagonal_matrix(op: LiteOp, b: Builder, cells: Value) -> Value:
    return linear.diagonal_matrix(b, cells, 0, cells.shape[-1], cells.shape[-1], 0)


@moves("MATRIX_SET_DIAG")
def set_diagonal(op: LiteOp, b: Builder, x: Value, cells: Value) -> Value:
    return linear.diagonal_matrix(b, cells, 0, x.shape[-2], x.shape[-1], x)
