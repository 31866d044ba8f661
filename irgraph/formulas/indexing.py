"""Functions that pick or place elements by index."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.ir import dims
from irgraph.ir.axes import normalize_axis
from irgraph.ir.dims import Dim, Shape
from irgraph.ir.graph import Value
from irgraph.ir.types import Array, DType
from irgraph.ops.indexing import Reduction
from irgraph.transform.builder import Builder, Operand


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


def take(b: Builder, x: Value, rows: Value) -> Value:
    return b.emit(ops.Gather(x, rows))


def nonzero(b: Builder, x: Value) -> Value:
    """The positions, in row-major order, of the elements that are not zero."""
    mask = b.reshape(b.cast(x, DType.BOOL), [x.type.size])
    if (known := ops.constant_array(mask)) is not None:
        return b.constant(np.flatnonzero(known), DType.I64)
    return b.emit(ops.NonZero(mask, b.graph.fresh_symbol()))


def unravel(b: Builder, positions: Value, sizes: Sequence[Value | Dim]) -> list[Value]:
    """The coordinates of row-major positions, one value for each axis."""
    coordinates = []
    for size in sizes[:0:-1]:
        divisor = (
            b.maximum(size, 1) if isinstance(size, Value) else dims.maximum(size, 1, empty=True)
        )
        outer = b.div(positions, divisor)
        coordinates.append(b.sub(positions, b.mul(outer, size)))
        positions = outer
    return [positions, *coordinates[::-1]]


def ravel(b: Builder, coordinates: Sequence[Value], sizes: Sequence[Operand]) -> Value:
    """The inverse of `unravel`."""
    positions = coordinates[0]
    for coordinate, size in zip(coordinates[1:], sizes[1:], strict=True):
        positions = b.add(b.mul(positions, size), coordinate)
    return positions


def columns(b: Builder, x: Value) -> list[Value]:
    """The slices along the last axis."""
    if not isinstance(count := x.shape[-1], int):
        raise UnsupportedError(f"the last axis of {x.type} must have a fixed size")
    return [b.index(x, -1, place) for place in range(count)]


def true_positions(b: Builder, x: Value) -> Value:
    """A row of coordinates for each element that is not zero."""
    return b.slice(b.stack(unravel(b, nonzero(b, x), x.shape), 1), 1, stop=x.rank)


def boolean_mask(b: Builder, x: Value, mask: Value, axis: int = 0) -> Value:
    """The slices of x at which the mask, which covers the axes from `axis` on, is true."""
    first = normalize_axis(axis, x.rank)
    merged = (*x.shape[:first], mask.type.size, *x.shape[first + mask.rank :])
    return b.emit(ops.Gather(b.reshape(x, merged), nonzero(b, mask), first))


def scatter_rows(
    b: Builder, x: Value, rows: Value, updates: Value, reduction: Reduction = "replace"
) -> Value:
    """`ops.Scatter` for row numbers of any shape, and updates that broadcast to one row each."""
    count, rest = rows.type.size, x.shape[1:]
    if updates.rank != rows.rank + len(rest):
        updates = b.broadcast_to(updates, (*rows.shape, *rest))
    flat = b.reshape(b.cast(rows, DType.I64), [count])
    return b.emit(ops.Scatter(x, flat, b.reshape(updates, (count, *rest)), reduction))


def scatter_update(
    b: Builder, x: Value, indices: Value, updates: Value, reduction: Reduction = "replace"
) -> Value:
    """x, combined with each update at the coordinates on the last axis of `indices`."""
    depth = indices.shape[-1]
    if not isinstance(depth, int) or not 0 < depth <= x.rank:
        raise UnsupportedError("the last axis of the indices must have a fixed size that fits")
    positions = ravel(b, columns(b, b.cast(indices, DType.I64)), x.shape[:depth])
    rows = b.reshape(x, (dims.product(x.shape[:depth]), *x.shape[depth:]))
    if x.dtype is DType.BOOL and reduction != "replace":
        rows, updates = b.cast(rows, DType.I32), b.cast(updates, DType.I32)
    return b.reshape(b.cast(scatter_rows(b, rows, positions, updates, reduction), x.dtype), x.shape)


def scatter_sum(b: Builder, indices: Value, updates: Value, shape: Shape) -> Value:
    """Zeros, with each update added at its coordinates."""
    return scatter_update(b, b.full(shape, 0, updates.dtype), indices, updates, "add")


def inverse_permutation(b: Builder, order: Value) -> Value:
    places = b.cast(b.emit(ops.Range(order.shape[0])), order.dtype)
    return scatter_rows(b, places, order, places)


def look_up(b: Builder, x: Value, keys: Array, values: Value, missing: Value) -> Value:
    """The value of each key in x, or else `missing`, which is a scalar or shaped like x."""
    distinct, firsts = np.unique(keys, return_index=True)
    if not len(distinct):
        return b.broadcast_to(missing, x.shape)
    places = b.emit(ops.Lookup(x, b.constant(distinct, x.dtype)))
    table = take(b, values, b.constant(firsts, DType.I64))
    if not missing.rank:
        return take(b, b.concat([table, b.expand_dims(missing, 0)], 0), places)
    found = take(b, table, b.minimum(places, len(distinct) - 1))
    return b.where(b.less(places, len(distinct)), found, missing)
