"""Functions of rows that fall into groups: reducing, counting, sorting and dropping repeats."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from irgraph import ops
from irgraph.formulas.arithmetic import is_nan, not_equal
from irgraph.formulas.indexing import nonzero, scatter_rows, take
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.indexing import Reduction
from irgraph.transform.builder import Builder


def extent(b: Builder, ids: Value) -> Value:
    """One more than the greatest id, as int64, and at least 0."""
    flat = b.reshape(b.add(b.cast(ids, DType.I64), 1), [ids.type.size])
    return b.reduce(ops.ReduceMax, b.pad(flat, {0: (1, 0)}), [0])


def _neutral(reduction: Reduction, dtype: DType) -> float:
    """What an empty group gives. The extremes are finite, as TensorFlow's are."""
    if reduction not in ("max", "min"):
        return int(reduction == "multiply")
    limits = np.finfo(dtype.numpy) if dtype.is_float else np.iinfo(dtype.numpy)
    return limits.min if reduction == "max" else limits.max


def _is_below(b: Builder, ids: Value, count: Dim) -> Value:
    return b.binary(ops.And, b.less(-1, ids), b.less(ids, count))


def segment_reduce(
    b: Builder,
    x: Value,
    segments: Value,
    count: Dim,
    reduction: Reduction = "add",
    start: float | None = None,
) -> Value:
    """Row i combines `start` and the rows of x whose segment is i. Other segments are dropped."""
    ids = b.cast(segments, DType.I64)
    fill = _neutral(reduction, x.dtype) if start is None else start
    with_a_spare_row = b.full((count + 1, *x.shape[segments.rank :]), fill, x.dtype)
    rows = b.where(_is_below(b, ids, count), ids, count)
    return b.narrow(scatter_rows(b, with_a_spare_row, rows, x, reduction), 0, 0, count)


def segment_sizes(b: Builder, segments: Value, count: Dim) -> Value:
    """How many elements each segment has, as int64."""
    return segment_reduce(b, b.full(segments.shape, 1, DType.I64), segments, count)


def bincount(b: Builder, ids: Value, depth: Dim, weights: Value) -> Value:
    """The total weight of each id in [0, depth), for each line along the last axis."""
    ids, lines = b.cast(ids, DType.I64), dims.product(ids.shape[:-1])
    if ids.rank > 1:
        firsts = b.reshape(b.mul(b.emit(ops.Range(lines)), depth), (*ids.shape[:-1], 1))
        ids = b.where(_is_below(b, ids, depth), b.add(ids, firsts), -1)
    totals = segment_reduce(b, b.broadcast_to(weights, ids.shape), ids, lines * depth)
    return b.reshape(totals, (*ids.shape[:-1], depth))


def row_splits(b: Builder, lengths: Value) -> Value:
    """Where each of the rows starts if they lie end to end, and where the last one ends."""
    return b.emit(ops.CumSum(b.pad(b.cast(lengths, DType.I64), {0: (1, 0)}), 0))


def row_ids(b: Builder, splits: Value, total: Dim) -> Value:
    """The row of each of the `total` elements that `splits` divides."""
    return b.emit(ops.CumSum(segment_sizes(b, b.slice(splits, 0, 1), total), 0))


def places_in_rows(b: Builder, splits: Value, rows: Value) -> Value:
    """The position of each element within its row."""
    return b.sub(b.emit(ops.Range(rows.shape[0])), take(b, b.cast(splits, DType.I64), rows))


def sorting_order(b: Builder, keys: Sequence[Value]) -> Value:
    """The stable order in which vectors rise: by the first key, then the second. NaN comes last."""
    order = None
    for key in reversed([part for each in keys for part in _falling(b, each)]):
        step = b.emit_all(ops.TopK(key if order is None else take(b, key, order), key.shape[0]))[1]
        order = step if order is None else take(b, order, step)
    assert order is not None
    return order


def _falling(b: Builder, key: Value) -> list[Value]:
    """Keys in the opposite order, without NaN, and without the overflow of negating an integer."""
    if not key.dtype.is_float:
        return [b.sub(-1, b.cast(key, DType.I32 if key.dtype.bits < 32 else DType.I64))]
    unordered = is_nan(b, key)
    return [b.where(unordered, -1.0, 0.0), b.where(unordered, 0, b.emit(ops.Neg(key)))]


def run_starts(b: Builder, keys: Sequence[Value]) -> Value:
    """Whether each element is the first, or differs in some key from the one before it."""
    places = b.emit(ops.Range(keys[0].shape[0]))
    before = b.maximum(b.sub(places, 1), 0)
    changes = (not_equal(b, key, take(b, key, before)) for key in keys)
    return reduce(partial(b.binary, ops.Or), changes, b.equal(places, 0))


class Distinct(NamedTuple):
    firsts: Value
    """Where each distinct element first occurs, in rising order."""
    groups: Value
    """For each element, which of those it equals."""


def distinct(b: Builder, keys: Sequence[Value]) -> Distinct:
    """Elements are equal if they are in every key, so NaN equals nothing."""
    order = sorting_order(b, keys)
    places = b.emit(ops.Range(order.shape[0]))
    starts = run_starts(b, [take(b, key, order) for key in keys])
    leaders = take(b, take(b, order, nonzero(b, starts)), _numbered(b, starts))
    leaders = scatter_rows(b, places, order, leaders)
    is_first = b.equal(leaders, places)
    return Distinct(nonzero(b, is_first), take(b, _numbered(b, is_first), leaders))


def _numbered(b: Builder, flags: Value) -> Value:
    """The number of the latest true element, from 0."""
    return b.sub(b.emit(ops.CumSum(b.cast(flags, DType.I64), 0)), 1)
