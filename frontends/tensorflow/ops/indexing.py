"""Ops that pick or place elements by index."""

from __future__ import annotations

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir import dims
from irgraph.ir.dims import Dim, Shape
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_MAX_MATCHES = 1 << 26
"""The IR has no scatter, so each index is compared with each position."""


def _as_indices(b: Builder, indices: Value) -> Value:
    return indices if indices.dtype is DType.I32 else b.cast(indices, DType.I64)


@tf_op("Gather", "GatherV2")
def gather(op: TFOp, b: Builder, x: Value, indices: Value, axis: Value | None = None) -> Value:
    shared = op.attribute("batch_dims", 0)
    shared += indices.rank if shared < 0 else 0
    position = shared if axis is None else op.axis(axis, x.rank)
    indices = _as_indices(b, indices)
    fixed, size = ops.constant_array(indices), x.shape[position]
    ends = () if fixed is None or not fixed.size else (int(fixed.min()), int(fixed.max()))
    if any(end < 0 or dims.always_at_most(size, end) for end in ends):
        raise ModelError(f"an index is outside an axis of size {size}")
    if shared == 0:
        return b.emit(ops.Gather(x, indices, position))
    if not 0 < shared <= position:
        raise ModelError("batch_dims must not exceed the axis")
    rows = b.move_axis(x, position, shared)
    picked = b.emit(ops.GatherND(rows, b.expand_dims(indices, -1), shared))
    # The axes that lay between the batch and `axis` go back before those of the indices.
    end = indices.rank + position - shared
    between, indexed = range(indices.rank, end), range(shared, indices.rank)
    return b.transpose(picked, [*range(shared), *between, *indexed, *range(end, picked.rank)])


def _require_valid_indices(op: TFOp) -> None:
    op.choice("bad_indices_policy", dict.fromkeys(("", "DEFAULT", "ERROR")), "")


@tf_op("GatherNd")
def gather_nd(op: TFOp, b: Builder, x: Value, indices: Value) -> Value:
    _require_valid_indices(op)
    return b.emit(ops.GatherND(x, _as_indices(b, indices)))


def _matches(b: Builder, indices: Value, depth: Dim) -> Value:
    """A boolean one-hot code on a new last axis; all false for an index that is out of range."""
    return b.equal(b.expand_dims(b.cast(indices, DType.I64), -1), b.emit(ops.Range(depth)))


@tf_op("OneHot")
def one_hot(op: TFOp, b: Builder, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    hot = _matches(b, indices, op.size(depth))
    plain = (ops.constant_scalar(on), ops.constant_scalar(off)) == (1, 0)
    code = b.cast(hot, on.dtype) if plain else b.where(hot, on, off)
    return b.move_axis(code, -1, op.attribute("axis", -1))


@tf_op("Where")
def true_positions(op: TFOp, b: Builder, x: Value) -> Value:
    mask = b.reshape(b.cast(x, DType.BOOL), [x.type.size])
    count = op.size(b.reduce(ops.ReduceSum, b.cast(mask, DType.I64), [0]))
    # Of equal elements, TopK takes the earlier first. Not every runtime lets it take none.
    marks = b.pad(b.cast(mask, DType.F32), {0: (0, 1)})
    flat = b.narrow(b.emit_all(ops.TopK(marks, count + 1))[1], 0, 0, count)
    coordinates = []
    for size in x.shape[:0:-1]:
        outer = b.div(flat, size)
        coordinates.append(b.sub(flat, b.mul(outer, size)))
        flat = outer
    return b.slice(b.stack([flat, *coordinates[::-1]], 1), 1, stop=x.rank)


@tf_op("ListDiff")
def list_difference(op: TFOp, b: Builder, x: Value, y: Value) -> list[Value]:
    kept = np.flatnonzero(~np.isin(op.constant(x), op.constant(y)))
    return [b.constant(op.constant(x)[kept]), b.constant(kept, op.attribute("out_idx", DType.I32))]


def _placement(b: Builder, positions: Value, count: Dim) -> Value:
    """A boolean (count, updates) matrix of which update goes to which row."""
    pairs = positions.type.size * count
    if isinstance(pairs, int) and pairs > _MAX_MATCHES:
        raise UnsupportedError(
            f"scattering {positions.type.size} updates to {count} places is too large"
        )
    return b.transpose(_matches(b, b.reshape(positions, [positions.type.size]), count), (1, 0))


def _flat_positions(b: Builder, indices: Value, shape: Shape) -> tuple[Value, Shape]:
    """The row that each tuple of coordinates names, and the shape as (rows, cells of a row)."""
    depth = indices.shape[-1]
    if not isinstance(depth, int) or not 0 < depth <= len(shape):
        raise UnsupportedError("the last axis of the indices must have a fixed size that fits")
    strides = b.sizes([dims.product(shape[axis + 1 : depth]) for axis in range(depth)])
    positions = b.reduce(ops.ReduceSum, b.mul(b.cast(indices, DType.I64), strides), [-1])
    return positions, (dims.product(shape[:depth]), dims.product(shape[depth:]))


def _sum_by_row(b: Builder, updates: Value, positions: Value, table: Shape) -> Value:
    placement = _placement(b, positions, table[0])
    rows = b.reshape(updates, (placement.shape[1], table[1]))
    return b.emit(ops.MatMul(b.cast(placement, updates.dtype), rows))


def _scattered(op: TFOp, b: Builder, indices: Value, updates: Value, shape: Shape) -> Value:
    _require_valid_indices(op)
    return b.reshape(_sum_by_row(b, updates, *_flat_positions(b, indices, shape)), shape)


@tf_op("ScatterNd")
def scatter(op: TFOp, b: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    return _scattered(op, b, indices, updates, op.sizes(shape))


@tf_op("TensorScatterAdd", "TensorScatterSub")
def scatter_add(op: TFOp, b: Builder, x: Value, indices: Value, updates: Value) -> Value:
    kind = ops.Add if op.type == "TensorScatterAdd" else ops.Sub
    return b.binary(kind, x, _scattered(op, b, indices, updates, x.shape))


@tf_op("TensorScatterUpdate")
def scatter_update(op: TFOp, b: Builder, x: Value, indices: Value, updates: Value) -> Value:
    _require_valid_indices(op)
    positions, (count, width) = _flat_positions(b, indices, x.shape)
    placement = b.cast(_placement(b, positions, count), DType.I64)
    # For each row, 1 + the last update that goes there, or 0 if none does.
    numbers = b.mul(placement, b.add(b.emit(ops.Range(placement.shape[1])), 1))
    last = b.reduce(ops.ReduceMax, b.pad(numbers, {1: (1, 0)}), [1])
    rows = b.pad(b.reshape(updates, (placement.shape[1], width)), {0: (1, 0)})
    changed = b.expand_dims(b.less(0, last), 1)
    merged = b.where(changed, b.emit(ops.Gather(rows, last)), b.reshape(x, (count, width)))
    return b.reshape(merged, x.shape)


@tf_op("SparseToDense")
def sparse_to_dense(
    op: TFOp, b: Builder, indices: Value, shape: Value, values: Value, default: Value
) -> Value:
    indices = indices if indices.rank == 2 else b.reshape(indices, (indices.type.size, 1))
    values = b.broadcast_to(values, indices.shape[:1])
    return scatter_update(op, b, b.broadcast_to(default, op.sizes(shape)), indices, values)


@tf_op("UnsortedSegmentSum")
def segment_sum(op: TFOp, b: Builder, x: Value, segments: Value, num_segments: Value) -> Value:
    count, rest = op.size(num_segments), x.shape[segments.rank :]
    return b.reshape(_sum_by_row(b, x, segments, (count, dims.product(rest))), (count, *rest))


@tf_op("Bincount", "DenseBincount")
def bincount(op: TFOp, b: Builder, x: Value, size: Value, weights: Value) -> Value:
    if not isinstance(weights.type.size, int) and weights.shape != x.shape:
        raise UnsupportedError("the weights must be empty, or have the shape of the input")
    votes = b.cast(_matches(b, x, op.size(size)), weights.dtype)
    binary = op.attribute("binary_output", False)
    if weights.type.size != 0 and not binary:
        votes = b.mul(votes, b.expand_dims(weights, -1))
    counts = b.reduce(ops.ReduceSum, votes, range(x.rank) if op.type == "Bincount" else [-2])
    return b.minimum(counts, 1) if binary else counts
