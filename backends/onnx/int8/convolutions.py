"""Layers as the convolutions for which ONNX Runtime has fast integer kernels.

Those run with their channels last, so a transpose to or from that order next to one is free.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias, TypeGuard

import numpy as np

from irgraph import ops
from irgraph.backends.common.conditions import has_usual_weight, slides_as_usual
from irgraph.backends.onnx.int8.weights import is_finite
from irgraph.ir.axes import channels_first, spatial_labels
from irgraph.ir.graph import Value
from irgraph.ir.op import Env, Op
from irgraph.ir.types import DType
from irgraph.ops.windows import Pads
from irgraph.passes.quantization.grids import Grid
from irgraph.passes.speed.costs import is_padded
from irgraph.transform.builder import Builder

Convolving: TypeAlias = ops.Conv | ops.ConvTranspose | ops.ScaleBias | ops.AveragePool
Convolve: TypeAlias = Callable[[ops.Conv], Value]
"""Emits a convolution with rounded weights, and rounds its result."""

LANE = 4
"""The fast kernel takes input channels in fours."""


def is_convolution(op: Op) -> TypeGuard[Convolving]:
    """Whether `as_convolution` applies."""
    if not isinstance(op, Convolving) or not is_finite(*op.operands[1:]):
        return False
    if not 3 <= op.x.rank <= 5 or not isinstance(op.x.shape[1], int):
        return False
    match op:
        case ops.ScaleBias():
            return op.axis == 1 and op.x.type.axes[1] == "C"
        case ops.ConvTranspose():
            return has_usual_weight(op) and _splits_into_phases(op)
        case ops.AveragePool() if _skips_padding(op):
            is_fixed = all(isinstance(size, int) for size in op.spatial_shape)
            return slides_as_usual(op) and is_fixed and math.prod(op.kernel) <= 25
    return slides_as_usual(op)


def as_convolution(b: Builder, op: Convolving, convolve: Convolve) -> Value:
    """The op's result, rounded."""
    if isinstance(op, ops.Conv):
        return convolve(op)
    if isinstance(op, ops.ConvTranspose):
        return _by_phases(b, op, convolve)
    channels, ones = op.x.shape[1], (1,) * (op.x.rank - 2)
    assert isinstance(channels, int)
    if isinstance(op, ops.ScaleBias):
        weight = b.reshape(op.scale, (channels, 1, *ones))
        return convolve(replace(_conv(op.x, weight, op.bias), groups=channels))
    sums = _conv(op.x, b.full((channels, 1, *op.kernel), 1 / math.prod(op.kernel)), None)
    means = convolve(replace(sums, strides=op.strides, pads=op.pads, groups=channels))
    return _mend_borders(b, op, means) if _skips_padding(op) else means


def _conv(x: Value, weight: Value, bias: Value | None, pads: Pads | None = None) -> ops.Conv:
    ones = (1,) * (x.rank - 2)
    return ops.Conv(
        x,
        weight,
        bias,
        layout=channels_first(x.rank),
        weight_layout="OI" + spatial_labels(len(ones)),
        strides=ones,
        dilations=ones,
        pads=pads or "valid",
    )


def _skips_padding(op: ops.AveragePool) -> bool:
    return is_padded(op) and not op.count_pads


def _mend_borders(b: Builder, op: ops.AveragePool, means: Value) -> Value:
    """Scale up the windows in which the convolution counted padding."""
    ones = np.ones((1, 1, *Env({}, {}).shape(op.spatial_shape)), np.float32)
    factors = 1 / replace(op, count_pads=True).evaluate(Env({op.x: ones}, {}))
    # Halves, thirds and quarters are exact on this grid.
    steps = 12 * int(255 / 12 / factors.max()) or int(255 / factors.max())
    levels = b.constant(np.rint(factors * steps), DType.U8)
    grid = Grid.behind(means)
    assert grid is not None
    return grid.round(b, b.mul(means, Grid(1 / steps, 0).dequantize(b, levels)))


def _splits_into_phases(op: ops.ConvTranspose) -> bool:
    per_axis = zip(op.kernel, op.strides, *op.borders(), strict=True)
    fits = all(extra - cut[1] <= -size % stride for size, stride, cut, extra in per_axis)
    return fits and op.groups == 1 and set(op.dilations) == {1}


def _by_phases(b: Builder, op: ops.ConvTranspose, convolve: Convolve) -> Value:
    """Each offset within a stride gets its own filters, and the results are interleaved."""
    rank, (inputs, outputs) = len(op.strides), op.weight.shape[:2]
    pairs = [(-(-size // step), step) for size, step in zip(op.kernel, op.strides, strict=True)]
    filled = {2 + at: (0, taps * step - op.kernel[at]) for at, (taps, step) in enumerate(pairs)}
    weight = b.reshape(b.pad(op.weight, filled), (inputs, outputs, *sum(pairs, ())))
    tap_axes = range(2, 2 + 2 * rank, 2)
    for axis in tap_axes:
        weight = b.slice(weight, axis, step=-1)
    weight = b.transpose(weight, (*(axis + 1 for axis in tap_axes), 1, 0, *tap_axes))
    weight = b.reshape(weight, (-1, inputs, *(taps for taps, _ in pairs)))
    bias = op.bias and b.emit(ops.Tile(op.bias, (math.prod(op.strides),)))
    pads = tuple((taps - 1, taps - 1) for taps, _ in pairs)
    y = b.move_axis(convolve(_conv(op.x, weight, bias, pads)), 1, -1)
    batch, *sizes, _ = y.shape
    if max(op.strides) > 1:
        y = b.reshape(y, (batch, *sizes, *op.strides, outputs))
        y = b.transpose(y, (0, *(a + k * rank for a in range(1, rank + 1) for k in (0, 1)), -1))
    y = b.reshape(y, (batch, *(n * s for n, s in zip(sizes, op.strides, strict=True)), outputs))
    for at, (cut, size) in enumerate(zip(op.borders()[0], op.infer().shape[2:], strict=True)):
        y = b.narrow(y, 1 + at, cut[0], size)
    return b.move_axis(y, -1, 1)


def packed_pads(op: ops.Conv) -> tuple[int, int, int] | None:
    """For `with_packed_pixels`: the groups of pixels added at both ends, and those in a window."""
    width, stride, taps = op.x.shape[-1], op.strides[-1], op.kernel[-1]
    is_plain = op.x.rank == 4 and op.groups == 1 and set(op.dilations) == {1} and op.pads != "same"
    if not (is_plain and op.weight_size("I") < LANE and taps > 1 and isinstance(width, int)):
        return None
    left, columns = op.pads_for(op.spatial_shape)[-1][0], op.infer().shape[-1]
    assert isinstance(left, int)
    assert isinstance(columns, int)
    if LANE % stride or width % LANE or columns * stride % LANE:
        return None
    before, reach = -(-left // LANE), (LANE - stride - left + taps - 1) // LANE
    after = (columns * stride - width) // LANE + reach
    return (before, after, before + reach + 1) if after >= 0 else None


def with_packed_pixels(b: Builder, op: ops.Conv, convolve: Convolve) -> Value:
    """Give the fast kernel an image of few channels, by taking four pixels of a row for one."""
    if (plan := packed_pads(op)) is None:
        return convolve(op)
    before, after, taps = plan
    rows, (left, _) = op.pads_for(op.spatial_shape)
    (outputs, inputs, height, width), stride = op.weight.shape, op.strides[-1]
    starts = [LANE * before - left + offset for offset in range(0, LANE, stride)]
    shifted = [b.pad(op.weight, {3: (start, LANE * taps - width - start)}) for start in starts]
    weight = b.reshape(b.concat(shifted, 0), (-1, inputs, height, taps, LANE))
    weight = b.reshape(b.move_axis(weight, 4, 1), (-1, LANE * inputs, height, taps))
    bias = op.bias and b.emit(ops.Tile(op.bias, (len(starts),)))
    x = b.move_axis(op.x, 1, -1)
    x = b.move_axis(b.reshape(x, (*x.shape[:2], x.shape[2] // LANE, LANE * inputs)), -1, 1)
    packed = replace(op, x=x, weight=weight, bias=bias, strides=(op.strides[0], 1))
    y = b.move_axis(convolve(replace(packed, pads=(rows, (before, after)))), 1, -1)  # type: ignore[arg-type]
    return b.move_axis(b.reshape(y, (*y.shape[:2], y.shape[2] * len(starts), outputs)), -1, 1)
