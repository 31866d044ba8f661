"""Subscripts, and functions that pick elements by index."""

from __future__ import annotations

from functools import partial
from typing import Any

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas import indexing, movement, segments
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.convert.taking import as_taken
from irgraph.frontends.keras.functions.arguments import (
    Bools,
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
from irgraph.ir.graph import Value
from irgraph.ir.types import DType, broadcast_shapes
from irgraph.ops.indexing import Reduction
from irgraph.transform.builder import Builder

_REDUCTIONS: dict[str | None, Reduction] = {
    None: "replace",
    "add": "add",
    "sum": "add",
    "mul": "multiply",
    "prod": "multiply",
    "max": "max",
    "min": "min",
}


@define("ops.get_item tf.__operators__.getitem(tensor, slice_spec)")
def get_item(b: Builder, x: Value, key: Any | None) -> Value:
    """NumPy's `x[key]`, with at most one array in the key. A list is a tuple, as in Keras."""
    if isinstance(key, Value) and key.dtype is DType.BOOL:
        return indexing.boolean_mask(b, x, key)
    entries = [_entry(b, entry) for entry in (key if isinstance(key, list | tuple) else [key])]
    picks = [entry for entry in entries if isinstance(entry, Value)]
    if len(picks) > 1 and any(pick.rank for pick in picks):
        raise UnsupportedError("a subscript holds an array beside another index")
    return movement.subscript(b, x, entries, partial(as_size, b))


def _entry(b: Builder, entry: Any) -> movement.Subscript:
    if isinstance(entry, dict):
        # tf.keras stores a slice as a dictionary.
        entry = slice(entry["start"], entry["stop"], entry["step"])
    if isinstance(entry, slice):
        start, stop = (
            x if x is None else b.sizes(as_size(b, x)) for x in (entry.start, entry.stop)
        )
        return slice(start, stop, 1 if entry.step is None else as_int(b, entry.step))
    if entry is None or entry is ...:
        return None if entry is None else ...
    if as_tensor(b, entry).dtype is DType.BOOL:
        raise UnsupportedError("a subscript holds a boolean array beside another index")
    return as_indices(b, entry)


@define("ops.take")
def _take(layer: Layer, x: Value, indices: Indices, axis: int | None = None) -> Value:
    x, along = line_of(b := layer.b, x, axis)
    indices = as_taken(layer, indices, x.shape[along])
    return indexing.gather(b, x, movement.from_the_start(b, indices, x.shape[along]), along)


@define("ops.take_along_axis")
def _take_along_axis(b: Builder, x: Value, indices: Indices, axis: int | None = None) -> Value:
    x, along = line_of(b, x, axis)
    shape = list(broadcast_shapes(*(v.type.with_sizes({along: 1}).shape for v in (x, indices))))
    positions = movement.from_the_start(b, indices, x.shape[along])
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
    return indexing.gather(b, params, indices, axis, batch_dims)


define("tf.gather_nd(params)")(indexing.gather_nd)


@define("tf.boolean_mask(tensor)")
def _boolean_mask(b: Builder, x: Value, mask: Bools, axis: int = 0) -> Value:
    return indexing.boolean_mask(b, x, mask, axis)


@define("ops.nonzero")
def _nonzero(b: Builder, x: Value) -> list[Value]:
    return [
        b.cast(each, DType.I32) for each in indexing.unravel(b, indexing.nonzero(b, x), x.shape)
    ]


@define("tf.unique")
def _unique(b: Builder, x: Value, out_idx: DType = DType.I32) -> list[Value]:
    firsts, groups = segments.distinct(b, [x])
    return [indexing.take(b, x, firsts), b.cast(groups, out_idx)]


@define("tf.scatter_nd ops.scatter(indices, values)")
def _scatter(b: Builder, indices: Indices, updates: Value, shape: Sizes) -> Value:
    return indexing.scatter_sum(b, indices, updates, shape)


@define(
    "ops.scatter_update tf.tensor_scatter_nd_update(tensor) "
    + " ".join(
        f"tf.tensor_scatter_nd_{kind}(tensor, indices, updates, reduction='{kind}')"
        for kind in ("add", "max", "min")
    )
)
def _scatter_update(
    b: Builder, inputs: Value, indices: Indices, updates: Any, reduction: str | None = None
) -> Value:
    rows = as_tensor(b, updates, inputs.dtype)
    return indexing.scatter_update(b, inputs, indices, rows, _REDUCTIONS[reduction])


define("tf.reverse_sequence(input, seq_lengths, seq_axis, batch_axis=0)")(movement.reverse_sequence)


@define("ops.slice tf.slice(input_, begin, size)")
def _slice(b: Builder, inputs: Value, start_indices: Indices, shape: Indices) -> Value:
    return movement.block(b, inputs, start_indices, shape, partial(as_size, b))


@define("ops.slice_update")
def _slice_update(b: Builder, inputs: Value, start_indices: Indices, updates: Value) -> Value:
    block = b.cast(updates, inputs.dtype)
    return movement.update_block(b, inputs, block, start_indices, partial(as_size, b))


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
    return b.cast(indexing.matches(b, x, num_classes, axis), dtype)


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
    given = promote(b, 1 if on_value is None else on_value, 0 if off_value is None else off_value)
    default = DType.F32 if on_value is None and off_value is None else given[0].dtype
    on, off = (b.cast(level, dtype or default) for level in given)
    return indexing.one_hot(b, indices, depth, on, off, axis)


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
    return indexing.digitize(b, x, edges)


def _define_segments(kind: str) -> None:
    @define(f"ops.segment_{kind} tf.unsorted_segment_{kind}")
    def reduce(
        b: Builder, data: Value, segment_ids: Indices, num_segments: Size, sorted: bool = False
    ) -> Value:
        # Keras's backends count the segments in different ways, so the number must be given.
        return segments.segment_reduce(b, data, segment_ids, num_segments, _REDUCTIONS[kind])


for _kind in ("sum", "prod", "max", "min"):
    _define_segments(_kind)


@define("ops.bincount")
def _bincount(
    b: Builder, x: Indices, weights: Value | None = None, minlength: int = 0, sparse: bool = False
) -> Value:
    if sparse:
        raise UnsupportedError("sparse tensors are not supported")
    depth = b.bind_size(b.maximum(segments.extent(b, x), minlength))
    votes = b.constant(1, DType.I32) if weights is None else promote(b, x, weights)[1]
    return segments.bincount(b, x, depth, votes)
