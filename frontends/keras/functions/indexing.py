"""Subscripts, and functions that pick elements by index."""

from __future__ import annotations

from typing import Any

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.keras.functions.arguments import (
    Indices,
    Size,
    Sizes,
    as_indices,
    as_int,
    as_size,
    as_tensor,
    line_of,
    promote,
)
from irgraph.frontends.keras.functions.table import define
from irgraph.ir import dims
from irgraph.ir.axes import normalize_axis
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType, broadcast_shapes
from irgraph.transform.builder import Builder


@define("ops.get_item tf.__operators__.getitem(tensor, slice_spec)")
def get_item(b: Builder, x: Value, key: Any | None) -> Value:
    """NumPy's `x[key]`, with at most one array in the key. A list is a tuple, as in Keras."""
    entries = [_as_slice(entry) for entry in (key if isinstance(key, list | tuple) else [key])]
    picks = [entry for entry in entries if not _is_basic(entry)]
    if len(picks) > 1 and any(as_tensor(b, entry).rank for entry in picks):
        raise UnsupportedError("a subscript holds an array beside another index")
    skipped = x.rank - sum(entry is not None and entry is not ... for entry in entries)
    if skipped < 0 or sum(entry is ... for entry in entries) > 1:
        raise IndexError(f"the subscript does not fit a tensor of rank {x.rank}")
    axis = 0
    for entry in entries:
        rank = x.rank
        if entry is ...:
            axis += skipped
        elif entry is None:
            x, axis = b.expand_dims(x, axis), axis + 1
        else:
            x = _cut(b, x, axis, entry) if isinstance(entry, slice) else _pick(b, x, axis, entry)
            axis += 1 + x.rank - rank
    return x


def _as_slice(entry: Any) -> Any:
    """tf.keras stores a slice as a dictionary."""
    return slice(entry["start"], entry["stop"], entry["step"]) if isinstance(entry, dict) else entry


def _is_basic(entry: object) -> bool:
    return entry is None or entry is ... or isinstance(entry, slice)


def _cut(b: Builder, x: Value, axis: int, cut: slice) -> Value:
    step = 1 if cut.step is None else as_int(b, cut.step)

    def bound(item: Any) -> Dim | None:
        position: Dim | None = None if item is None else as_size(b, item)
        if position is None or isinstance(position, int) or dims.always_at_most(0, position):
            return position
        if step < 0:
            raise UnsupportedError(f"a backward slice ends at {position}, which may be negative")
        is_negative = dims.minimum(dims.maximum(-position, 0), 1)
        return dims.maximum(position + is_negative * x.shape[axis], 0)

    return b.slice(x, axis, bound(cut.start), bound(cut.stop), step)


def _pick(b: Builder, x: Value, axis: int, index: Any) -> Value:
    if as_tensor(b, index).dtype is DType.BOOL:
        raise UnsupportedError("the size of a boolean selection depends on the data")
    if not isinstance(index, int | np.integer):
        return _take(b, x, as_indices(b, index), axis)
    if dims.always_at_most(x.shape[axis], int(index if index >= 0 else -index - 1)):
        raise IndexError(f"there is no index {index} on an axis of size {x.shape[axis]}")
    return b.index(x, axis, int(index))


def _wrapped(b: Builder, indices: Value, size: Dim) -> Value:
    """Negative indices count from the end."""
    return b.where(b.less(indices, 0), b.add(indices, size), indices)


@define("ops.take")
def _take(b: Builder, x: Value, indices: Indices, axis: int | None = None) -> Value:
    x, along = line_of(b, x, axis)
    return b.emit(ops.Gather(x, _wrapped(b, indices, x.shape[along]), along))


@define("ops.take_along_axis")
def _take_along_axis(b: Builder, x: Value, indices: Indices, axis: int | None = None) -> Value:
    x, along = line_of(b, x, axis)
    shape = list(broadcast_shapes(*(v.type.with_sizes({along: 1}).shape for v in (x, indices))))
    positions = _wrapped(b, indices, x.shape[along])
    x, positions = (
        b.broadcast_to(value, [*shape[:along], value.shape[along], *shape[along + 1 :]])
        for value in (x, positions)
    )
    return b.emit(ops.GatherElements(x, positions, along))


@define("tf.gather K.gather(reference)")
def _gather(
    b: Builder,
    params: Value,
    indices: Indices,
    validate_indices: bool = True,
    axis: int | None = None,
    batch_dims: int = 0,
) -> Value:
    along = normalize_axis(batch_dims if axis is None else axis, params.rank)
    if batch_dims == 0:
        return b.emit(ops.Gather(params, indices, along))
    if batch_dims != along:
        raise UnsupportedError("a batched gather is supported on the first axis after the batch")
    return b.emit(ops.GatherND(params, b.expand_dims(indices, -1), batch_dims))


@define("tf.gather_nd")
def _gather_nd(b: Builder, params: Value, indices: Indices, batch_dims: int = 0) -> Value:
    return b.emit(ops.GatherND(params, indices, batch_dims))


@define("ops.slice tf.slice(input_, begin, size)")
def _slice(b: Builder, inputs: Value, start_indices: Sizes, shape: Sizes) -> Value:
    for axis, start, size in zip(range(inputs.rank), start_indices, shape, strict=True):
        inputs = b.narrow(inputs, axis, start, inputs.shape[axis] - start if size == -1 else size)
    return inputs


@define("ops.slice_update")
def _slice_update(b: Builder, inputs: Value, start_indices: Sizes, updates: Value) -> Value:
    margins = zip(start_indices, inputs.shape, updates.shape, strict=True)
    pads = dict(enumerate((start, size - start - part) for start, size, part in margins))
    inside = b.cast(b.pad(b.full(updates.shape, 1), pads), DType.BOOL)
    return b.where(inside, b.pad(b.cast(updates, inputs.dtype), pads), inputs)


def _matches(b: Builder, indices: Value, count: Dim, axis: int) -> Value:
    """Whether the index equals each position of a new axis."""
    positions = b.along(b.cast(b.emit(ops.Range(count)), indices.dtype), axis, indices.rank + 1)
    return b.equal(b.expand_dims(indices, axis), positions)


@define("ops.one_hot K.one_hot(indices)")
def _one_hot(
    b: Builder,
    x: Indices,
    num_classes: Size,
    axis: int = -1,
    dtype: DType = DType.F32,
    sparse: bool = False,
) -> Value:
    if sparse:
        raise UnsupportedError("sparse tensors are not supported")
    return b.cast(_matches(b, x, num_classes, axis), dtype)


@define("tf.one_hot")
def _one_hot_of_values(
    b: Builder,
    indices: Indices,
    depth: Size,
    on_value: Any | None = None,
    off_value: Any | None = None,
    axis: int = -1,
    dtype: DType | None = None,
) -> Value:
    if on_value is None and off_value is None:
        return _one_hot(b, indices, depth, axis, dtype or DType.F32)
    on, off = promote(b, 1 if on_value is None else on_value, 0 if off_value is None else off_value)
    return b.cast(b.where(_matches(b, indices, depth, axis), on, off), dtype or on.dtype)


@define("ops.multi_hot")
def _multi_hot(
    b: Builder,
    inputs: Indices,
    num_classes: Size,
    axis: int = -1,
    dtype: DType = DType.F32,
    sparse: bool = False,
) -> Value:
    flags = _one_hot(b, inputs, num_classes, axis, DType.F32, sparse)
    return b.cast(b.reduce(ops.ReduceMax, flags, [min(inputs.rank - 1, 1)]), dtype)


@define("tf.sequence_mask")
def _sequence_mask(b: Builder, lengths: Indices, maxlen: Size, dtype: DType = DType.BOOL) -> Value:
    positions = b.cast(b.emit(ops.Range(maxlen)), lengths.dtype)
    return b.cast(b.less(positions, b.expand_dims(lengths, -1)), dtype)


@define("ops.digitize")
def _digitize(b: Builder, x: Value, bins: Any) -> Value:
    x, edges = promote(b, x, bins)
    passed = b.emit(ops.LessEqual(edges, b.expand_dims(x, -1)))
    return b.reduce(ops.ReduceSum, b.cast(passed, DType.I32), [-1])


@define("ops.segment_sum tf.unsorted_segment_sum")
def _segment_sum(
    b: Builder, data: Value, segment_ids: Indices, num_segments: Size, sorted: bool = False
) -> Value:
    members = b.cast(_matches(b, b.reshape(segment_ids, [-1]), num_segments, 0), data.dtype)
    sums = b.emit(ops.MatMul(members, b.reshape(data, (members.shape[1], -1))))
    return b.reshape(sums, (num_segments, *data.shape[segment_ids.rank :]))
