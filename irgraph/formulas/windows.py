"""Convolution, pooling and patches. A kernel has its spatial axes first, then two of channels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.ir import dims
from irgraph.ir.axes import spatial_axes, spatial_labels
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.windows import Padding, Window
from irgraph.transform.builder import Builder

_MAX_TAPS = 1 << 16
_MAX_ADAPTIVE_CELLS = 1024


@dataclass(frozen=True)
class Sweep:
    """How a kernel moves over data in the order `layout`. No strides or dilations mean ones."""

    layout: str
    strides: Sequence[int] = ()
    dilations: Sequence[int] = ()
    pads: Padding = "valid"

    def windows(self, kernel: Sequence[Dim]) -> list[Window]:
        ones = (1,) * (len(self.layout) - 2)
        sizes = _fixed(kernel[: len(ones)])
        return list(map(Window, sizes, self.strides or ones, self.dilations or ones))

    def attributes(self, channels: str) -> dict[str, Any]:
        """Those of a convolution whose kernel ends in "IO" or "OI"."""
        ones = (1,) * (len(self.layout) - 2)
        return {
            "layout": self.layout,
            "weight_layout": spatial_labels(len(ones)) + channels,
            "strides": tuple(self.strides or ones),
            "dilations": tuple(self.dilations or ones),
        }


def _fixed(shape: Sequence[Dim]) -> list[int]:
    sizes = [size for size in shape if isinstance(size, int)]
    if len(sizes) != len(shape):
        raise UnsupportedError(f"the channels and the filter need fixed sizes, not {list(shape)}")
    return sizes


def group_count(channels: Dim, kernel: Value) -> int:
    """How many groups the channels form. Where they are left free, there can be but one."""
    return max(channels // _fixed(kernel.shape)[-2], 1) if isinstance(channels, int) else 1


def per_channel(b: Builder, kernel: Value) -> tuple[Value, int]:
    """A depthwise kernel as that of a convolution with a group for each channel, and the groups."""
    *sizes, channels, multiplier = _fixed(kernel.shape)
    return b.reshape(kernel, (*sizes, 1, channels * multiplier)), channels


def convolve(
    b: Builder, x: Value, kernel: Value, sweep: Sweep, bias: Value | None = None, groups: int = 0
) -> Value:
    """The kernel ends in (inputs of a group, outputs). By default, the groups follow from it."""
    groups = groups or group_count(x.shape[sweep.layout.index("C")], kernel)
    options = sweep.attributes("IO")
    return b.emit(ops.Conv(x, kernel, bias, pads=sweep.pads, groups=groups, **options))


def convolve_each_channel(
    b: Builder, x: Value, kernel: Value, sweep: Sweep, bias: Value | None = None
) -> Value:
    """The kernel ends in (channels, outputs for each)."""
    grouped, groups = per_channel(b, kernel)
    return convolve(b, x, grouped, sweep, bias, groups)


def convolve_transposed(
    b: Builder,
    x: Value,
    kernel: Value,
    sweep: Sweep,
    sizes: Sequence[Dim],
    bias: Value | None = None,
    groups: int = 1,
) -> Value:
    """The gradient of the convolution by this kernel of an input with these spatial sizes."""
    full = ops.ConvTranspose(x, kernel, bias, groups=groups, **sweep.attributes("OI"))
    axes, pads = spatial_axes(sweep.layout), replace(full, pads=sweep.pads).pads_for(sizes)
    # Each axis loses the leading pad, and at its end whatever is beyond the wanted size.
    cuts = []
    for axis, size, window, (start, _) in zip(axes, sizes, full.windows, pads, strict=True):
        excess = (x.shape[axis] - 1) * window.stride + window.span - size
        start = max(excess, 0) // 2 if sweep.pads == "same" and isinstance(excess, int) else start
        cuts.append((start, excess - start))
    fixed = [(start, end) for start, end in cuts if isinstance(start, int) and isinstance(end, int)]
    if len(fixed) == len(cuts):
        kept = tuple((start, max(end, 0)) for start, end in fixed)
        added = tuple(max(-end, 0) for _, end in fixed)
        return b.emit(replace(full, pads=kept, output_padding=added if any(added) else ()))
    result = b.emit(replace(full, output_padding=tuple(stride - 1 for stride in full.strides)))
    for axis, size, (start, _) in zip(axes, sizes, cuts, strict=True):
        result = b.narrow(result, axis, start, size)
    return result


def pool(b: Builder, kind: type[ops.Pool], x: Value, kernel: Sequence[int], sweep: Sweep) -> Value:
    """Without strides, the windows lie side by side."""
    sizes, strides = tuple(kernel), tuple(sweep.strides or kernel)
    # Pools take floats, which hold every small integer.
    widens = kind is ops.MaxPool and x.dtype.is_integer and x.dtype.bits <= 16
    data = b.cast(x, DType.F32) if widens else x
    op = kind(data, layout=sweep.layout, kernel=sizes, strides=strides, pads=sweep.pads)
    return b.cast(b.emit(op), x.dtype)


def adaptive_pool(
    b: Builder, kind: type[ops.Pool], x: Value, counts: Sequence[int], layout: str
) -> Value:
    """Pool down to so many cells on each spatial axis."""
    cells = dict(zip(spatial_axes(layout), counts, strict=True))
    if all(isinstance(x.shape[axis], int) and x.shape[axis] % n == 0 for axis, n in cells.items()):
        kernel = _fixed([x.shape[axis] // count for axis, count in cells.items()])
        return pool(b, kind, x, kernel, Sweep(layout))
    if max(counts) > _MAX_ADAPTIVE_CELLS:
        raise UnsupportedError(f"uneven windows are supported for {_MAX_ADAPTIVE_CELLS} cells")
    reduction = ops.ReduceMax if kind is ops.MaxPool else ops.ReduceMean
    for axis, count in cells.items():
        size, parts = x.shape[axis], []
        for index in range(count):
            start, stop = size * index // count, dims.ceil_div(size * (index + 1), count)
            parts.append(b.reduce(reduction, b.narrow(x, axis, start, stop - start), [axis], True))
        x = b.concat(parts, axis)
    return x


def taps(b: Builder, x: Value, kernel: Sequence[int], sweep: Sweep, fill: float) -> Iterator[Value]:
    """For each kernel position in turn, the cells of x that it meets."""
    if math.prod(kernel) > _MAX_TAPS:
        raise UnsupportedError(f"the window {list(kernel)} is too large")
    windows = dict(zip(spatial_axes(sweep.layout), sweep.windows(kernel), strict=True))
    if sweep.pads == "same":
        x = b.pad(x, {axis: w.same_pads(x.shape[axis]) for axis, w in windows.items()}, value=fill)
    for position in itertools.product(*map(range, kernel)):
        cells = x
        for tap, (axis, w) in zip(position, windows.items(), strict=True):
            cells = b.narrow(cells, axis, tap * w.dilation, x.shape[axis] - w.span + 1)
            cells = b.slice(cells, axis, step=w.stride)
        yield cells


def patches(b: Builder, x: Value, kernel: Sequence[int], sweep: Sweep) -> Value:
    """The cells of each window of an NHWC image, as channels."""
    if sweep.pads != "valid" or sweep.windows(kernel) != [Window(size, size) for size in kernel]:
        return b.concat(list(taps(b, x, kernel, sweep, 0)), -1)
    (count, height, width, channels), (tall, wide) = x.shape, kernel
    rows, columns = height // tall, width // wide
    covered = b.narrow(b.narrow(x, 1, 0, rows * tall), 2, 0, columns * wide)
    tiles = b.move_axis(b.reshape(covered, (count, rows, tall, columns, wide * channels)), 2, 3)
    return b.reshape(tiles, (count, rows, columns, tall * wide * channels))
