"""Convolutions, pools, and the other ops that slide a window over an image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas import windows
from irgraph.formulas.windows import Sweep
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir import dims
from irgraph.ir.axes import channels_first, channels_last, spatial_axes
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.windows import Padding
from irgraph.transform.builder import Builder


def read_layout(op: TFOp, x: Value) -> str:
    """The order of x. TensorFlow writes it with H and W whatever the rank."""
    first = dict.fromkeys(("NCHW", "NCDHW", "CHANNELS_FIRST"), channels_first)
    last = dict.fromkeys(("NHWC", "NDHWC", "CHANNELS_LAST"), channels_last)
    return op.choice("data_format", last | first, "NHWC")(x.rank)


def _spatial(op: TFOp, name: str, layout: str, given: Value | None = None) -> tuple[int, ...]:
    """The spatial entries of an attribute, or of an input, that has one for every axis or none."""
    entries: Sequence[int] = op.integers(given) if given else op.attribute(name, ())
    entries = entries or (1,) * len(layout)
    if len(entries) != len(layout) or min(entries) < 1:
        raise ModelError(f"{name} needs {len(layout)} positive numbers, not {list(entries)}")
    if any(entries[layout.index(label)] != 1 for label in "NC"):
        raise UnsupportedError(f"{name} must be 1 for the batch and the channels")
    return tuple(entries[axis] for axis in spatial_axes(layout))


def _padding(op: TFOp, layout: str) -> Padding:
    listed: tuple[int, ...] = op.attribute("explicit_paddings", ())
    named: dict[str, Padding | None] = {"SAME": "same", "VALID": "valid", "EXPLICIT": None}
    if padding := op.choice("padding", named):
        return padding
    pairs = list(zip(listed[::2], listed[1::2], strict=False))
    if len(pairs) != len(layout) or any(pairs[layout.index(label)] != (0, 0) for label in "NC"):
        raise ModelError(f"explicit_paddings must pad the spatial axes only, not {list(listed)}")
    return tuple(pairs[axis] for axis in spatial_axes(layout))


def _sweep(op: TFOp, x: Value, dilations: str = "dilations") -> Sweep:
    layout = read_layout(op, x)
    steps = _spatial(op, "strides", layout), _spatial(op, dilations, layout)
    return Sweep(layout, *steps, _padding(op, layout))


@tf_op("Conv2D", "Conv3D", "Conv")
def conv(op: TFOp, b: Builder, x: Value, filter: Value) -> Value:
    if op.attribute("batch_dims", 1) != 1:
        raise UnsupportedError("batch_dims must be 1")
    # Only Conv names its groups, and 1 stands there for as many as the filter implies.
    groups = op.attribute("groups", 1)
    return windows.convolve(b, x, filter, _sweep(op, x), groups=0 if groups == 1 else groups)


@tf_op("DepthwiseConv2dNative")
def depthwise_conv(op: TFOp, b: Builder, x: Value, filter: Value) -> Value:
    return windows.convolve_each_channel(b, x, filter, _sweep(op, x))


@tf_op("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def conv_transpose(op: TFOp, b: Builder, input_sizes: Value, filter: Value, x: Value) -> Value:
    sweep, sizes = _sweep(op, x), op.sizes(input_sizes)
    axes, channels = spatial_axes(sweep.layout), filter.shape[-2]
    if len(sizes) == x.rank:
        channels, sizes = sizes[sweep.layout.index("C")], tuple(sizes[axis] for axis in axes)
    groups = windows.group_count(channels, filter)
    if op.type.startswith("Depthwise"):
        filter, groups = windows.per_channel(b, filter)
    if not dims.may_equal(channels, groups * filter.shape[-2]):
        raise ModelError(
            f"the filter gives multiples of {filter.shape[-2]} channels, not {channels}"
        )
    forward = ops.Conv(x, filter, pads=sweep.pads, **sweep.attributes("IO"))
    for axis, size, w, pads in zip(
        axes, sizes, forward.windows, forward.pads_for(sizes), strict=True
    ):
        if not dims.may_equal(w.output_size(size, pads), x.shape[axis]):
            raise ModelError(f"a convolution of {size} cells does not give {x.shape[axis]}")
    return windows.convolve_transposed(b, x, filter, sweep, sizes, groups=groups)


@tf_op("MaxPool", "MaxPool3D", "MaxPoolV2", "AvgPool", "AvgPool3D")
def pool(
    op: TFOp, b: Builder, x: Value, ksize: Value | None = None, strides: Value | None = None
) -> Value:
    kind, layout = ops.AveragePool if op.type.startswith("Avg") else ops.MaxPool, read_layout(op, x)
    sweep = Sweep(layout, _spatial(op, "strides", layout, strides), pads=_padding(op, layout))
    return windows.pool(b, kind, x, _spatial(op, "ksize", layout, ksize), sweep)


@tf_op("MaxPoolWithArgmax")
def pool_with_positions(op: TFOp, b: Builder, x: Value) -> list[Value]:
    if not x.dtype.is_float:
        raise UnsupportedError("it is supported on floats only; cast its input")
    kernel, sweep = _spatial(op, "ksize", "NHWC"), _sweep(op, x)
    counted = x.shape if op.attribute("include_batch_in_index", False) else (1, *x.shape[1:])
    numbers = b.reshape(b.emit(ops.Range(dims.product(counted))), counted)
    cells = b.stack(list(windows.taps(b, x, kernel, sweep, -math.inf)), -1)
    places = b.stack(list(windows.taps(b, numbers, kernel, sweep, 0)), -1)
    winners = b.emit(ops.ArgMax(cells, 4))
    positions = b.emit(ops.GatherElements(b.broadcast_to(places, cells.shape), winners, 4))
    return [pool(op, b, x), b.cast(b.squeeze(positions, [4]), op.attribute("Targmax", DType.I64))]


@tf_op("ExtractImagePatches")
def extract_image_patches(op: TFOp, b: Builder, images: Value) -> Value:
    return windows.patches(b, images, _spatial(op, "ksizes", "NHWC"), _sweep(op, images, "rates"))


@tf_op("Dilation2D")
def morphological_dilation(op: TFOp, b: Builder, x: Value, filter: Value) -> Value:
    if not x.dtype.is_float:
        raise UnsupportedError("it is supported on floats only; cast its input")
    sweep, rows = _sweep(op, x, "rates"), b.reshape(filter, (-1, filter.shape[-1]))
    kernel = [window.kernel for window in sweep.windows(filter.shape)]
    cells = windows.taps(b, x, kernel, sweep, float(np.finfo(x.dtype.numpy).min))
    return reduce(b.maximum, (b.add(cell, b.index(rows, 0, i)) for i, cell in enumerate(cells)))


@tf_op("DepthToSpace", "SpaceToDepth")
def channel_blocks(op: TFOp, b: Builder, x: Value) -> Value:
    kind = ops.DepthToSpace if op.type == "DepthToSpace" else ops.SpaceToDepth
    return b.emit(kind(x, layout=read_layout(op, x), block=op.attribute("block_size")))
