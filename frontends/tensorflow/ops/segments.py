"""Ops on rows that fall into groups: segment reductions, histograms and distinct elements."""

from __future__ import annotations

import math

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas import indexing, segments
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.indexing import Reduction
from irgraph.transform.builder import Builder

_REDUCTIONS: dict[str, Reduction] = {"Sum": "add", "Prod": "multiply", "Max": "max", "Min": "min"}
_MOST_SORTED_COLUMNS = 64


def _kind(op: TFOp) -> str:
    return op.type.partition("Segment")[2].removesuffix("WithNumSegments")


@tf_op(*(f"UnsortedSegment{kind}" for kind in _REDUCTIONS))
def counted_segments(op: TFOp, b: Builder, x: Value, ids: Value, num_segments: Value) -> Value:
    return segments.segment_reduce(b, x, ids, op.size(num_segments), _REDUCTIONS[_kind(op)])


@tf_op("SegmentMean", *(f"Segment{kind}" for kind in _REDUCTIONS))
def sorted_segments(op: TFOp, b: Builder, x: Value, ids: Value) -> Value:
    return _reduced(b, _kind(op), x, ids, b.bind_size(segments.extent(b, ids)))


@tf_op(*(f"SparseSegment{k}{n}" for k in ("Sum", "Mean", "SqrtN") for n in ("", "WithNumSegments")))
def picked_segments(
    op: TFOp, b: Builder, x: Value, rows: Value, ids: Value, num_segments: Value | None = None
) -> Value:
    op.attribute("sparse_gradient", False)
    count = op.size(num_segments) if num_segments else b.bind_size(segments.extent(b, ids))
    return _reduced(b, _kind(op), indexing.gather(b, x, rows), ids, count)


def _reduced(b: Builder, kind: str, x: Value, ids: Value, count: Dim) -> Value:
    """Here an empty segment has the mean 0, and the extremes 0."""
    start = {"Max": -math.inf, "Min": math.inf}.get(kind) if x.dtype.is_float else None
    totals = segments.segment_reduce(b, x, ids, count, _REDUCTIONS.get(kind, "add"), start)
    if kind in ("Sum", "Prod"):
        return totals
    sizes = b.expand_dims(segments.segment_sizes(b, ids, count), *range(1, x.rank))
    if kind in ("Max", "Min"):
        return b.where(b.less(0, sizes), totals, 0)
    divisors = b.cast(b.maximum(sizes, 1), x.dtype)
    return b.div(totals, divisors if kind == "Mean" else b.emit(ops.Sqrt(divisors)))


@tf_op("Bincount", "DenseBincount")
def bincount(op: TFOp, b: Builder, x: Value, size: Value, weights: Value) -> Value:
    if not isinstance(weights.type.size, int) and weights.shape != x.shape:
        raise UnsupportedError("the weights must be empty, or have the shape of the input")
    binary = op.attribute("binary_output", False)
    if weights.type.size == 0 or binary:
        weights = b.full(x.shape, 1, weights.dtype)
    if op.type == "Bincount" or not x.rank:
        x, weights = (b.reshape(each, [x.type.size]) for each in (x, weights))
    counts = segments.bincount(b, x, op.size(size), weights)
    return b.minimum(counts, 1) if binary else counts


@tf_op("HistogramFixedWidth")
def histogram(op: TFOp, b: Builder, x: Value, value_range: Value, nbins: Value) -> Value:
    count, (low, high) = op.size(nbins), indexing.columns(b, value_range)
    # The roundings are TensorFlow's, since they decide the bin of a value on an edge.
    step = b.sub(*(b.div(b.cast(end, DType.F64), count) for end in (high, low)))
    above = b.sub(b.cast(b.maximum(x, low), DType.F64), b.cast(low, DType.F64))
    bins = b.cast(b.minimum(b.div(above, step), count - 1), DType.I64)
    return b.cast(segments.segment_sizes(b, bins, count), op.attribute("dtype", DType.I32))


@tf_op("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2")
def unique(op: TFOp, b: Builder, x: Value, axis: Value | None = None) -> list[Value]:
    along = op.axis(axis, x.rank) if axis and axis.type.size != 0 else 0
    slices = b.move_axis(x, along, 0)
    width = dims.product(slices.shape[1:])
    if not isinstance(width, int) or not 0 < width <= _MOST_SORTED_COLUMNS:
        raise UnsupportedError(f"a slice must have a fixed size of 1 to {_MOST_SORTED_COLUMNS}")
    keys = indexing.columns(b, b.reshape(slices, (slices.shape[0], width)))
    firsts, groups = segments.distinct(b, keys)
    counts = segments.segment_sizes(b, groups, firsts.shape[0])
    dtype = op.attribute("out_idx", DType.I32)
    return [b.emit(ops.Gather(x, firsts, along)), b.cast(groups, dtype), b.cast(counts, dtype)]
