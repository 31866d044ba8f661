"""Rules that turn an op that Caffe2 lacks into ops that it has. They are offered only those."""

from __future__ import annotations

import math
from dataclasses import replace

from irgraph import ops
from irgraph.backends.caffe2.table import ANY, FLOATS, TABLE
from irgraph.backends.common.lowerings import plain_cumsum
from irgraph.ir import dims
from irgraph.ir.axes import invert
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.movement import slice_extent
from irgraph.transform.builder import Builder
from irgraph.transform.rewriting import Rewriter, RuleFunction

_EXACT_FLOAT32_BITS = 24


def select_extreme(op: ops.Maximum | ops.Minimum, b: Rewriter) -> Value | None:
    """Max and Min take only floats, and lose NaN."""
    if op.x.dtype not in ANY:
        return None
    if_less, otherwise = (op.y, op.x) if isinstance(op, ops.Maximum) else (op.x, op.y)
    less = b.less(op.x, op.y)
    if op.x.dtype.is_float:
        less = b.emit(ops.Or(less, b.emit(ops.Not(b.equal(if_less, if_less)))))
    return b.where(less, if_less, otherwise)


def move_axes_last(op: ops.Softmax | ops.ReduceMax | ops.ReduceMin, b: Rewriter) -> Value | None:
    """These are right only along the innermost axes."""
    if op.x.dtype not in (FLOATS if isinstance(op, ops.Reduce) else [DType.F32]):
        return None
    if isinstance(op, ops.Reduce) and not op.has_elements:
        return None
    axes = op.axes if isinstance(op, ops.Reduce) else (op.axis,)
    perm = (*(axis for axis in range(op.x.rank) if axis not in axes), *axes)
    moved = op.permuted(perm, lambda x: b.transpose(x, perm))
    return b.transpose(b.emit(moved), invert(perm))


def gather_strided_slice(op: ops.Slice, b: Rewriter) -> Value | None:
    """Slice has no step."""
    if op.x.dtype not in ANY:
        return None
    x = op.x
    for axis, start, stop, step in op.ranges:
        if step == 1:
            x = b.slice(x, axis, start, stop)
        else:
            first, count = slice_extent(x.shape[axis], start, stop, step)
            x = b.emit(ops.Gather(x, b.add(b.mul(b.emit(ops.Range(count)), step), first), axis))
    return x


def _flipped(b: Builder, x: Value, axis: int) -> Value:
    return b.slice(x, axis, step=-1)


def scan_forwards(op: ops.Scan, b: Rewriter) -> list[Value] | None:
    """A loop can only append to its outputs."""
    if not op.reverse:
        return None
    sequences = tuple(_flipped(b, value, 0) for value in op.sequences)
    results, count = b.emit_all(replace(op, sequences=sequences, reverse=False)), len(op.states)
    return [*results[:count], *(_flipped(b, value, 0) for value in results[count:])]


def take_at_least_one(op: ops.TopK, b: Rewriter) -> list[Value] | None:
    """TopK refuses a k of 0, and so an empty axis. Give it a spare element that sorts last."""
    if op.x.dtype is not DType.F32:
        return None
    padded = b.pad(op.x, {-1: (0, 1)}, value=-math.inf)
    results = b.emit_all(ops.TopK(padded, dims.maximum(op.k, 1, empty=True)))
    return [b.narrow(value, -1, 0, op.k) for value in results]


def integer_top_k(op: ops.TopK, b: Rewriter) -> list[Value] | None:
    """TopK takes only float32, but is stable: sort by digits that fit, the lowest first."""
    if op.x.dtype not in ANY - FLOATS:
        return None
    last, base = op.x.rank - 1, 2**_EXACT_FLOAT32_BITS
    rest = b.cast(op.x, DType.I64)
    positions = b.broadcast_to(b.emit(ops.Range(op.x.shape[last])), op.x.shape)
    for _ in range(op.x.dtype.bits // _EXACT_FLOAT32_BITS):
        digits = b.cast(b.binary(ops.Mod, rest, base), DType.F32)
        order = b.emit_all(ops.TopK(digits, op.x.shape[last]))[1]
        rest = b.emit(ops.GatherElements(b.binary(ops.FloorDiv, rest, base), order, last))
        positions = b.emit(ops.GatherElements(positions, order, last))
    best = b.emit_all(ops.TopK(b.cast(rest, DType.F32), op.k))[1]
    positions = b.emit(ops.GatherElements(positions, best, last))
    return [b.emit(ops.GatherElements(op.x, positions, last)), positions]


def as_image_convolution(op: ops.Convolution, b: Rewriter) -> Value | None:
    """Convolve a sequence as an image of one row."""
    if op.layout != "NCT" or op.weight_layout[2] != "T" or op.x.dtype is not DType.F32:
        return None
    b.relabel = True
    flat = replace(
        op,
        x=b.expand_dims(op.x, 2),
        weight=b.expand_dims(op.weight, 2),
        layout="NCHW",
        weight_layout=op.weight_layout[:2] + "HW",
        strides=(1, *op.strides),
        dilations=(1, *op.dilations),
        pads=op.pads if isinstance(op.pads, str) else ((0, 0), *op.pads),
    )
    if isinstance(flat, ops.ConvTranspose) and flat.output_padding:
        flat = replace(flat, output_padding=(0, *flat.output_padding))
    return b.squeeze(b.emit(flat), [2])


LOWERINGS: tuple[RuleFunction, ...] = (
    TABLE.widen,
    select_extreme,
    move_axes_last,
    gather_strided_slice,
    plain_cumsum,
    scan_forwards,
    take_at_least_one,
    integer_top_k,
    as_image_convolution,
)
