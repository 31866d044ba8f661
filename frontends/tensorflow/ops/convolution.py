"""Convolutions, their transposes, and the other ops with a kernel."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.frontends.tensorflow.ops.windows import (
    read_layout,
    read_padding,
    read_spatial,
    window_cells,
)
from irgraph.ir import dims
from irgraph.ir.axes import (
    spatial_axes,
    spatial_labels,
)
from irgraph.ir.dims import Shape
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder


def _fixed(shape: Shape) -> tuple[int, ...]:
    sizes = tuple(size for size in shape if isinstance(size, int))
    if len(sizes) != len(shape):
        raise UnsupportedError(f"the channels and the filter need fixed sizes, not {list(shape)}")
    return sizes


def _convolve(op: TFOp, b: Builder, x: Value, filter: Value, layout: str, groups: int) -> Value:
    return b.emit(
        ops.Conv(
            x,
            filter,
            layout=layout,
            weight_layout=spatial_labels(x.rank - 2) + "IO",
            strides=read_spatial(op, "strides", layout),
            dilations=read_spatial(op, "dilations", layout),
            pads=read_padding(op, layout),
            groups=groups,
        )
    )


@tf_op("Conv2D", "Conv3D", "Conv")
def conv(op: TFOp, b: Builder, x: Value, filter: Value) -> Value:
    if op.attribute("batch_dims", 1) != 1:
        raise UnsupportedError("batch_dims must be 1")
    layout = read_layout(op, x)
    (per_group,) = _fixed(filter.shape[-2:-1])
    channels = x.shape[layout.index("C")]
    # Only Conv names its groups. Where the channels are left free, there can be but one.
    groups = channels // per_group if isinstance(channels, int) else 1
    if op.attribute("groups", 1) not in (1, groups):
        raise ModelError("groups does not fit the channels")
    return _convolve(op, b, x, filter, layout, max(groups, 1))


@tf_op("DepthwiseConv2dNative")
def depthwise_conv(op: TFOp, b: Builder, x: Value, filter: Value) -> Value:
    height, width, channels, multiplier = _fixed(filter.shape)
    filter = b.reshape(filter, (height, width, 1, channels * multiplier))
    return _convolve(op, b, x, filter, read_layout(op, x), channels)


@tf_op("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def conv_transpose(op: TFOp, b: Builder, input_sizes: Value, filter: Value, x: Value) -> Value:
    layout, sizes = read_layout(op, x), op.sizes(input_sizes)
    per_group = _fixed(filter.shape)[-2]
    channels = sizes[layout.index("C")] if len(sizes) == x.rank else per_group
    groups = channels // per_group if isinstance(channels, int) else 1
    if not dims.may_equal(channels, groups * per_group):
        raise ModelError(f"the filter gives multiples of {per_group} channels, not {channels}")
    return _transposed(op, b, x, filter, sizes, groups)


@tf_op("DepthwiseConv2dNativeBackpropInput")
def depthwise_conv_transpose(
    op: TFOp, b: Builder, input_sizes: Value, filter: Value, x: Value
) -> Value:
    height, width, channels, multiplier = _fixed(filter.shape)
    filter = b.reshape(filter, (height, width, 1, channels * multiplier))
    return _transposed(op, b, x, filter, op.sizes(input_sizes), channels)


def _transposed(op: TFOp, b: Builder, x: Value, filter: Value, shape: Shape, groups: int) -> Value:
    """The gradient of a convolution whose input had the given shape, or spatial shape."""
    layout = read_layout(op, x)
    axes, padding = spatial_axes(layout), read_padding(op, layout)
    sizes = [shape[axis] for axis in axes] if len(shape) == x.rank else shape
    full = ops.ConvTranspose(
        x,
        filter,
        layout=layout,
        weight_layout=spatial_labels(x.rank - 2) + "OI",
        strides=read_spatial(op, "strides", layout),
        dilations=read_spatial(op, "dilations", layout),
        groups=groups,
    )
    forward_pads = replace(full, pads=padding).pads_for(sizes)
    # Each axis loses the leading pad, and at its end whatever is beyond the wanted size.
    cuts = []
    for axis, size, window, pads in zip(axes, sizes, full.windows, forward_pads, strict=True):
        if not dims.may_equal(window.output_size(size, pads), x.shape[axis]):
            raise ModelError(f"a convolution of {size} cells does not give {x.shape[axis]}")
        reach = (x.shape[axis] - 1) * window.stride + window.span
        cuts.append((pads[0], reach - pads[0] - size))
    fixed = [(start, end) for start, end in cuts if isinstance(start, int) and isinstance(end, int)]
    if len(fixed) == len(cuts):
        kept = tuple((start, max(end, 0)) for start, end in fixed)
        added = tuple(max(-end, 0) for _, end in fixed)
        return b.emit(replace(full, pads=kept, output_padding=added if any(added) else ()))
    result = b.emit(replace(full, output_padding=tuple(stride - 1 for stride in full.strides)))
    for axis, size, (start, _) in zip(axes, sizes, cuts, strict=True):
        result = b.narrow(result, axis, start, size)
    return result


@tf_op("ExtractImagePatches")
def extract_image_patches(op: TFOp, b: Builder, images: Value) -> Value:
    return b.concat(list(window_cells(op, b, images, read_spatial(op, "ksizes", "NHWC"), 0)), -1)


@tf_op("Dilation2D")
def morphological_dilation(op: TFOp, b: Builder, x: Value, filter: Value) -> Value:
    height, width, channels = _fixed(filter.shape)
    rows = b.reshape(filter, (height * width, channels))
    cells = window_cells(op, b, x, (height, width), float(np.finfo(x.dtype.numpy).min))
    return reduce(b.maximum, (b.add(cell, b.index(rows, 0, i)) for i, cell in enumerate(cells)))
