"""Ragged tensors, which a graph passes around as flat values and the bounds of their rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas import indexing, segments
from irgraph.formulas.indexing import nonzero, take
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType, broadcast_shapes
from irgraph.transform.builder import Builder


def _laid_out(b: Builder, lengths: Value) -> tuple[Value, Value, Value]:
    """For rows of these lengths: their splits, and each element's row and place in it."""
    splits = segments.row_splits(b, lengths)
    rows = segments.row_ids(b, splits, b.bind_size(b.index(splits, 0, -1)))
    return splits, rows, segments.places_in_rows(b, splits, rows)


@tf_op("RaggedRange")
def ranges(op: TFOp, b: Builder, *bounds: Value) -> list[Value]:
    shape = broadcast_shapes((1,), *(each.shape for each in bounds))
    starts, limits, deltas = (b.broadcast_to(each, shape) for each in bounds)
    if starts.dtype.is_float:
        lengths = b.emit(ops.Ceil(b.div(b.sub(limits, starts), deltas)))
    else:
        lengths = b.emit(ops.Neg(b.binary(ops.FloorDiv, b.sub(starts, limits), deltas)))
    splits, rows, places = _laid_out(b, b.maximum(lengths, 0))
    values = b.add(
        take(b, starts, rows), b.mul(b.cast(places, starts.dtype), take(b, deltas, rows))
    )
    return [b.cast(splits, op.attribute("Tsplits", DType.I64)), values]


@tf_op("RaggedGather")
def gather(op: TFOp, b: Builder, *inputs: Value) -> list[Value]:
    *nested, values, indices = inputs
    op.attribute("PARAMS_RAGGED_RANK")
    results = [
        b.mul(b.emit(ops.Range(dims.product(indices.shape[:axis]) + 1)), indices.shape[axis])
        for axis in range(1, indices.rank)
    ]
    picks = b.reshape(b.cast(indices, DType.I64), [indices.type.size])
    for splits in nested:
        starts, ends = (b.cast(take(b, splits, at), DType.I64) for at in (picks, b.add(picks, 1)))
        new_splits, rows, places = _laid_out(b, b.sub(ends, starts))
        results.append(new_splits)
        picks = b.add(take(b, starts, rows), places)
    kept = results[len(results) - op.attribute("OUTPUT_RAGGED_RANK") :]
    return [*(b.cast(each, nested[0].dtype) for each in kept), take(b, values, picks)]


def _coordinates(
    b: Builder, nested: Sequence[Value], total: Dim
) -> tuple[list[Value], list[Value]]:
    """The coordinates of each flat value, and the least sizes that hold them all."""
    coordinates, sizes = [b.emit(ops.Range(nested[0].shape[0] - 1))], []
    counts = [*(splits.shape[0] - 1 for splits in nested[1:]), total]
    for splits, count in zip(nested, counts, strict=True):
        rows = segments.row_ids(b, splits, count)
        places = segments.places_in_rows(b, splits, rows)
        coordinates = [*(take(b, outer, rows) for outer in coordinates), places]
        sizes.append(segments.extent(b, places))
    return coordinates, [b.sizes(nested[0].shape[0] - 1), *sizes]


@tf_op("RaggedTensorToSparse")
def to_sparse(op: TFOp, b: Builder, *inputs: Value) -> list[Value]:
    *nested, values = inputs
    op.attribute("RAGGED_RANK")
    coordinates, sizes = _coordinates(b, nested, values.shape[0])
    rows, *inner = indexing.unravel(b, b.emit(ops.Range(values.type.size)), values.shape)
    indices = b.stack([*(take(b, outer, rows) for outer in coordinates), *inner], 1)
    shape = b.stack([*sizes, *map(b.sizes, values.shape[1:])], 0)
    return [indices, b.reshape(values, [values.type.size]), shape]


def _nested_splits(op: TFOp, b: Builder, partitions: Sequence[Value]) -> list[Value]:
    op.attribute("num_row_partition_tensors")
    nested: list[Value] = []
    count: Dim = 0
    for kind, partition in zip(op.attribute("row_partition_types"), partitions, strict=True):
        if kind == "FIRST_DIM_SIZE":
            count = op.size(partition)
        elif kind == "VALUE_ROWIDS":
            nested.append(segments.row_splits(b, segments.segment_sizes(b, partition, count)))
            count = partition.shape[0]
        elif kind == "ROW_SPLITS":
            nested.append(partition)
            count = op.size(b.index(partition, 0, -1))
        else:
            raise UnsupportedError(f"rows that are given as {kind} are not supported")
    return nested


@tf_op("RaggedTensorToTensor")
def to_dense(
    op: TFOp, b: Builder, shape: Value, values: Value, default: Value, *partitions: Value
) -> Value:
    coordinates, sizes = _coordinates(b, _nested_splits(op, b, partitions), values.shape[0])
    if shape.rank:
        wanted = indexing.columns(b, b.cast(shape, DType.I64))
        sizes = [_unless_negative(b, *pair) for pair in zip(wanted, sizes, strict=False)]
        fits = (b.less(*pair) for pair in zip(coordinates, sizes, strict=True))
        kept = nonzero(b, reduce(partial(b.binary, ops.And), fits))
        values, *coordinates = (take(b, each, kept) for each in (values, *coordinates))
    blank = b.broadcast_to(default, (*map(op.size, sizes), *values.shape[1:]))
    return indexing.scatter_update(b, blank, b.stack(coordinates, 1), values)


def _unless_negative(b: Builder, size: Value, otherwise: Value) -> Value:
    if (known := ops.constant_scalar(size)) is not None:
        return otherwise if known < 0 else size
    return b.where(b.less(size, 0), otherwise, size)
