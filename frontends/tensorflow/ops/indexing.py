"""Ops that pick or place elements by index."""

from __future__ import annotations

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas import indexing, segments
from irgraph.formulas.statistics import any_true
from irgraph.frontends.common.operands import MAX_LISTED
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.indexing import Reduction
from irgraph.transform.builder import Builder

_SCATTERS: dict[str, Reduction] = {
    "TensorScatterUpdate": "replace",
    "TensorScatterAdd": "add",
    "TensorScatterSub": "add",
    "TensorScatterMax": "max",
    "TensorScatterMin": "min",
}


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
    return indexing.true_positions(b, x)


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
    taken = any_true(b, b.equal(b.expand_dims(x, 1), y), [1])
    kept = indexing.nonzero(b, b.emit(ops.Not(taken)))
    return [indexing.take(b, x, kept), b.cast(kept, op.attribute("out_idx", DType.I32))]


@tf_op("UnravelIndex")
def unravel(op: TFOp, b: Builder, positions: Value, sizes: Value) -> Value:
    return b.stack(indexing.unravel(b, positions, indexing.columns(b, sizes)), 0)


@tf_op("ScatterNd")
def scatter(op: TFOp, b: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    _require_valid_indices(op)
    return indexing.scatter_sum(b, indices, updates, op.sizes(shape))


@tf_op(*_SCATTERS)
def scatter_into(op: TFOp, b: Builder, x: Value, indices: Value, updates: Value) -> Value:
    _require_valid_indices(op)
    if op.type == "TensorScatterSub":
        updates = b.sub(0, updates)
    return indexing.scatter_update(b, x, indices, updates, _SCATTERS[op.type])


@tf_op("DynamicPartition")
def partition(op: TFOp, b: Builder, x: Value, partitions: Value) -> list[Value]:
    count = op.attribute("num_partitions")
    if count > MAX_LISTED:
        raise UnsupportedError(f"it has more than {MAX_LISTED} outputs")
    return [indexing.boolean_mask(b, x, b.equal(partitions, part)) for part in range(count)]


@tf_op("DynamicStitch", "ParallelDynamicStitch")
def stitch(op: TFOp, b: Builder, *inputs: Value) -> Value:
    indices, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    rest, counts = parts[0].shape[indices[0].rank :], [each.type.size for each in indices]
    rows = b.concat([b.reshape(x, [n]) for x, n in zip(indices, counts, strict=True)], 0)
    updates = b.concat([b.reshape(x, (n, *rest)) for x, n in zip(parts, counts, strict=True)], 0)
    blank = b.full((b.bind_size(segments.extent(b, rows)), *rest), 0, updates.dtype)
    return indexing.scatter_rows(b, blank, rows, updates)
