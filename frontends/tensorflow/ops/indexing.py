"""Ops that pick or place elements by index."""

from __future__ import annotations

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas import indexing
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


@tf_op("Gather", "GatherV2")
def gather(op: TFOp, b: Builder, x: Value, indices: Value, axis: Value | None = None) -> Value:
    position = None if axis is None else op.integer(axis)
    return indexing.gather(b, x, indices, position, op.attribute("batch_dims", 0))


def _require_valid_indices(op: TFOp) -> None:
    op.choice("bad_indices_policy", dict.fromkeys(("", "DEFAULT", "ERROR")), "")


@tf_op("GatherNd")
def gather_nd(op: TFOp, b: Builder, x: Value, indices: Value) -> Value:
    _require_valid_indices(op)
    return indexing.gather_nd(b, x, indices)


@tf_op("OneHot")
def one_hot(op: TFOp, b: Builder, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    return indexing.one_hot(b, indices, op.size(depth), on, off, op.attribute("axis", -1))


@tf_op("Where")
def true_positions(op: TFOp, b: Builder, x: Value) -> Value:
    return indexing.true_positions(b, x, op.size)


@tf_op("Bucketize")
def bucketize(op: TFOp, b: Builder, x: Value) -> Value:
    boundaries = b.constant(op.attribute("boundaries", ()), DType.F32)
    wide = x.dtype if x.dtype is DType.F64 else DType.F32
    return indexing.digitize(b, b.cast(x, wide), b.cast(boundaries, wide))


@tf_op("LowerBound", "UpperBound")
def search_sorted(op: TFOp, b: Builder, sorted_rows: Value, values: Value) -> Value:
    places = indexing.digitize(b, values, b.expand_dims(sorted_rows, 1), op.type == "LowerBound")
    return b.cast(places, op.attribute("out_type", DType.I32))


@tf_op("ListDiff")
def list_difference(op: TFOp, b: Builder, x: Value, y: Value) -> list[Value]:
    kept = np.flatnonzero(~np.isin(op.constant(x), op.constant(y)))
    return [b.constant(op.constant(x)[kept]), b.constant(kept, op.attribute("out_idx", DType.I32))]


@tf_op("ScatterNd")
def scatter(op: TFOp, b: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    _require_valid_indices(op)
    return indexing.scatter_sum(b, indices, updates, op.sizes(shape))


@tf_op("TensorScatterAdd", "TensorScatterSub", "TensorScatterUpdate")
def scatter_into(op: TFOp, b: Builder, x: Value, indices: Value, updates: Value) -> Value:
    _require_valid_indices(op)
    if op.type == "TensorScatterUpdate":
        return indexing.scatter_update(b, x, indices, updates)
    kind = ops.Add if op.type == "TensorScatterAdd" else ops.Sub
    return b.binary(kind, x, indexing.scatter_sum(b, indices, updates, x.shape))


@tf_op("SparseToDense")
def sparse_to_dense(
    op: TFOp, b: Builder, indices: Value, shape: Value, values: Value, default: Value
) -> Value:
    indices = indices if indices.rank == 2 else b.reshape(indices, (indices.type.size, 1))
    values = b.broadcast_to(values, indices.shape[:1])
    return indexing.scatter_update(b, b.broadcast_to(default, op.sizes(shape)), indices, values)


@tf_op("UnsortedSegmentSum")
def segment_sum(op: TFOp, b: Builder, x: Value, segments: Value, num_segments: Value) -> Value:
    return indexing.segment_sum(b, x, segments, op.size(num_segments))


@tf_op("Bincount", "DenseBincount")
def bincount(op: TFOp, b: Builder, x: Value, size: Value, weights: Value) -> Value:
    if not isinstance(weights.type.size, int) and weights.shape != x.shape:
        raise UnsupportedError("the weights must be empty, or have the shape of the input")
    hits, binary = indexing.matches(b, x, op.size(size)), op.attribute("binary_output", False)
    if weights.type.size != 0 and not binary:
        votes = b.where(hits, b.expand_dims(weights, -1), 0)
    else:
        votes = b.cast(hits, weights.dtype)
    counts = b.reduce(ops.ReduceSum, votes, range(x.rank) if op.type == "Bincount" else [-2])
    return b.minimum(counts, 1) if binary else counts
