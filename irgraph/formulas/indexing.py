"""Functions that pick or place elements by index."""

from __future__ import annotations

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas.movement import SizeOf
from irgraph.ir import dims
from irgraph.ir.axes import normalize_axis
from irgraph.ir.dims import Dim, Shape
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_MAX_MATCHES = 1 << 26
"""The IR has no scatter, so each index is compared with each position."""


def _as_indices(b: Builder, indices: Value) -> Value:
    return indices if indices.dtype is DType.I32 else b.cast(indices, DType.I64)


def gather(
    b: Builder, x: Value, indices: Value, axis: int | None = None, batch_dims: int = 0
) -> Value:
    """The first `batch_dims` axes are common to x and the indices. `axis` defaults to the next."""
    shared = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    position = normalize_axis(shared if axis is None else axis, x.rank)
    indices = _as_indices(b, indices)
    fixed, size = ops.constant_array(indices), x.shape[position]
    ends = () if fixed is None or not fixed.size else (int(fixed.min()), int(fixed.max()))
    if any(end < 0 or dims.always_at_most(size, end) for end in ends):
        raise ModelError(f"an index is outside an axis of size {size}")
    if shared == 0:
        return b.emit(ops.Gather(x, indices, position))
    if not 0 < shared <= position:
        raise ModelError("batch_dims must not exceed the axis")
    picked = gather_nd(b, b.move_axis(x, position, shared), b.expand_dims(indices, -1), shared)
    # The axes that lay between the batch and `axis` go back before those of the indices.
    end = indices.rank + position - shared
    between, indexed = range(indices.rank, end), range(shared, indices.rank)
    return b.transpose(picked, [*range(shared), *between, *indexed, *range(end, picked.rank)])


def gather_nd(b: Builder, x: Value, indices: Value, batch_dims: int = 0) -> Value:
    return b.emit(ops.GatherND(x, _as_indices(b, indices), batch_dims))


def matches(b: Builder, indices: Value, depth: Dim, axis: int = -1) -> Value:
    """A boolean one-hot code on a new axis; all false for an index that is out of range."""
    positions = b.along(b.emit(ops.Range(depth)), axis, indices.rank + 1)
    return b.equal(b.expand_dims(b.cast(indices, DType.I64), axis), positions)


def one_hot(b: Builder, indices: Value, depth: Dim, on: Value, off: Value, axis: int) -> Value:
    hot = matches(b, indices, depth, axis)
    plain = (ops.constant_scalar(on), ops.constant_scalar(off)) == (1, 0)
    return b.cast(hot, on.dtype) if plain else b.where(hot, on, off)


def digitize(b: Builder, x: Value, edges: Value, strictly: bool = False) -> Value:
    """How many of the edges, which lie on a last axis, each element has reached or passed."""
    # Asked in this way, NaN has reached every edge and passed none, as in a binary search.
    column = b.expand_dims(x, -1)
    passed = b.less(edges, column) if strictly else b.emit(ops.Not(b.less(column, edges)))
    return b.reduce(ops.ReduceSum, b.cast(passed, DType.I32), [-1])


def true_positions(b: Builder, x: Value, size_of: SizeOf) -> Value:
    """A row of coordinates for each element that is not zero."""
    mask = b.reshape(b.cast(x, DType.BOOL), [x.type.size])
    count = size_of(b.reduce(ops.ReduceSum, b.cast(mask, DType.I64), [0]))
    # Of equal elements, TopK takes the earlier first. Not every runtime lets it take none.
    marks = b.pad(b.cast(mask, DType.F32), {0: (0, 1)})
    flat = b.narrow(b.emit_all(ops.TopK(marks, count + 1))[1], 0, 0, count)
    coordinates = []
    for size in x.shape[:0:-1]:
        outer = b.div(flat, dims.maximum(size, 1))
        coordinates.append(b.sub(flat, b.mul(outer, size)))
        flat = outer
    return b.slice(b.stack([flat, *coordinates[::-1]], 1), 1, stop=x.rank)


def _placement(b: Builder, positions: Value, count: Dim) -> Value:
    """A boolean (count, updates) matrix of which update goes to which row."""
    updates = positions.type.size
    if isinstance(pairs := updates * count, int) and pairs > _MAX_MATCHES:
        raise UnsupportedError(f"scattering {updates} updates to {count} places is too large")
    return matches(b, b.reshape(positions, [updates]), count, 0)


def _flat_positions(b: Builder, indices: Value, shape: Shape) -> tuple[Value, Dim]:
    """The row that each tuple of coordinates names, and the number of rows."""
    depth = indices.shape[-1]
    if not isinstance(depth, int) or not 0 < depth <= len(shape):
        raise UnsupportedError("the last axis of the indices must have a fixed size that fits")
    strides = b.sizes([dims.product(shape[axis + 1 : depth]) for axis in range(depth)])
    positions = b.reduce(ops.ReduceSum, b.mul(b.cast(indices, DType.I64), strides), [-1])
    return positions, dims.product(shape[:depth])


def segment_sum(b: Builder, x: Value, segments: Value, count: Dim) -> Value:
    """Row i adds up the rows of x whose segment is i."""
    placement, rest = b.cast(_placement(b, segments, count), x.dtype), x.shape[segments.rank :]
    rows = b.reshape(x, (placement.shape[1], dims.product(rest)))
    return b.reshape(b.emit(ops.MatMul(placement, rows)), (count, *rest))


def scatter_sum(b: Builder, indices: Value, updates: Value, shape: Shape) -> Value:
    """Zeros, with each update added at its coordinates."""
    return b.reshape(segment_sum(b, updates, *_flat_positions(b, indices, shape)), shape)


def scatter_update(b: Builder, x: Value, indices: Value, updates: Value) -> Value:
    """x with each update put at its coordinates. Of several for one place, the last counts."""
    positions, count = _flat_positions(b, indices, x.shape)
    width = dims.product(updates.shape[positions.rank :])
    placement = b.cast(_placement(b, positions, count), DType.I64)
    # For each row, 1 + the last update that goes there, or 0 if none does.
    numbers = b.mul(placement, b.add(b.emit(ops.Range(placement.shape[1])), 1))
    last = b.reduce(ops.ReduceMax, b.pad(numbers, {1: (1, 0)}), [1])
    rows = b.pad(b.reshape(updates, (placement.shape[1], width)), {0: (1, 0)})
    changed = b.expand_dims(b.less(0, last), 1)
    merged = b.where(changed, b.emit(ops.Gather(rows, last)), b.reshape(x, (count, width)))
    return b.reshape(merged, x.shape)
