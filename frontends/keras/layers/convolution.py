"""Convolutions: plain, depthwise, separable and transposed."""

from __future__ import annotations

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.layers.common import (
    as_float,
    for_ranks,
    layout_of,
    optional_bias,
    require_unquantised,
    spatial_rank,
)
from irgraph.frontends.keras.model import theano
from irgraph.ir.axes import spatial_axes, spatial_labels
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ops.windows import Padding, Window


def windows_of(layer: Layer, rank: int) -> list[Window]:
    config = layer.config
    sizes = config.ints("kernel_size", rank)
    return list(
        map(Window, sizes, config.ints("strides", rank, 1), config.ints("dilation_rate", rank, 1))
    )


def _padding(layer: Layer, windows: list[Window]) -> Padding:
    match layer.config.choice("padding", "valid", "same", "causal", "full"):
        case "causal":
            return tuple((window.span - 1, 0) for window in windows)
        case "full":
            return tuple((window.span - 1, window.span - 1) for window in windows)
        case "same":
            return theano.convolution_pads(windows) if layer.dialect.backend == "theano" else "same"
    return "valid"


def _convolve(
    layer: Layer,
    x: Value,
    kernel: Value,
    bias: Value | None,
    groups: int = 1,
    pointwise: bool = False,
) -> Value:
    rank = x.rank - 2
    windows = [Window(1)] * rank if pointwise else windows_of(layer, rank)
    return layer.b.emit(
        ops.Conv(
            as_float(layer, x),
            kernel,
            bias,
            layout=layout_of(layer, x),
            weight_layout=spatial_labels(rank) + "IO",
            strides=tuple(window.stride for window in windows),
            dilations=tuple(window.dilation for window in windows),
            pads="valid" if pointwise else _padding(layer, windows),
            groups=groups,
        )
    )


def _kernel(layer: Layer, x: Value, role: str, *channels: Dim) -> Value:
    return layer.weight(role, (*layer.config.ints("kernel_size", x.rank - 2), *channels))


def _channels(layer: Layer, x: Value) -> Dim:
    return x.shape[layout_of(layer, x).index("C")]


@keras_layer(*for_ranks("Conv{}D"))
def convolution(layer: Layer, x: Value) -> Value:
    require_unquantised(layer)
    leading = x.rank - spatial_rank(layer) - 1
    if leading > 1:
        # Keras 2 takes any number of batch axes.
        y = convolution(layer, layer.b.reshape(x, (-1, *x.shape[leading:])))
        return layer.b.reshape(y, (*x.shape[:leading], *y.shape[1:]))
    filters, groups = layer.config["filters"], layer.config.get("groups", 1)
    kernel = _kernel(layer, x, "kernel", _channels(layer, x) // groups, filters)
    y = _convolve(layer, x, kernel, optional_bias(layer, filters), groups)
    return layer.activation()(layer.b, y)


def _depthwise_kernel(layer: Layer, x: Value) -> tuple[Value, int]:
    """As the kernel of a convolution with a group for each channel, and the number of groups."""
    multiplier = layer.config.get("depth_multiplier", 1)
    kernel = _kernel(layer, x, "depthwise_kernel", _channels(layer, x), multiplier)
    *sizes, channels, _ = kernel.shape
    assert isinstance(channels, int)
    return layer.b.reshape(kernel, (*sizes, 1, channels * multiplier)), channels


# Keras 2 writes `groups` for the layers below, which never read it.
@keras_layer("DepthwiseConv1D", "DepthwiseConv2D", ignore=["groups", "filters"])
def depthwise_convolution(layer: Layer, x: Value) -> Value:
    kernel, groups = _depthwise_kernel(layer, x)
    y = _convolve(layer, x, kernel, optional_bias(layer, None), groups)
    return layer.activation()(layer.b, y)


@keras_layer("SeparableConv1D", "SeparableConv2D", ignore=["groups"])
def separable_convolution(layer: Layer, x: Value) -> Value:
    filters = layer.config["filters"]
    kernel, groups = _depthwise_kernel(layer, x)
    mixing = layer.weight("pointwise_kernel", (*[1] * (x.rank - 2), kernel.shape[-1], filters))
    spatial = _convolve(layer, x, kernel, None, groups)
    y = _convolve(layer, spatial, mixing, optional_bias(layer, filters), pointwise=True)
    return layer.activation()(layer.b, y)


@keras_layer(*for_ranks("Conv{}DTranspose"), ignore=["groups"])
def transposed_convolution(layer: Layer, x: Value) -> Value:
    filters, layout = layer.config["filters"], layout_of(layer, x)
    windows = windows_of(layer, x.rank - 2)
    kernel = _kernel(layer, x, "kernel", filters, _channels(layer, x))
    pads, output_padding = _transposed_borders(layer, x, windows)
    y = ops.ConvTranspose(
        as_float(layer, x),
        kernel,
        optional_bias(layer, filters),
        layout=layout,
        weight_layout=spatial_labels(x.rank - 2) + "OI",
        strides=tuple(window.stride for window in windows),
        dilations=tuple(window.dilation for window in windows),
        pads=pads,
        output_padding=output_padding,
    )
    return layer.activation()(layer.b, layer.b.emit(y))


def _transposed_borders(
    layer: Layer, x: Value, windows: list[Window]
) -> tuple[Padding, tuple[int, ...]]:
    """The cells that are cut from both ends of the full result, and those added at its end."""
    same = layer.config.choice("padding", "valid", "same") == "same"
    on_theano = layer.dialect.backend == "theano"
    excess = _stated_excess(layer, x, windows, same)
    if excess is None:
        if same and not on_theano:
            return "same", ()
        excess = [w.span - w.stride if same else min(w.span - w.stride, 0) for w in windows]
    if same and on_theano:
        if any(window.span % 2 == 0 for window in windows):
            raise UnsupportedError('Theano\'s "same" is supported only for odd kernel sizes')
        before = [window.span // 2 for window in windows]
    else:
        before = [max(total, 0) // 2 if same else 0 for total in excess]
    after = [total - first for total, first in zip(excess, before, strict=True)]
    pads = tuple((first, max(last, 0)) for first, last in zip(before, after, strict=True))
    extra = tuple(max(-last, 0) for last in after)
    return pads if any(map(any, pads)) else "valid", extra if any(extra) else ()


def _stated_excess(layer: Layer, x: Value, windows: list[Window], same: bool) -> list[int] | None:
    """How far the full result exceeds the size that the config asks for, if it asks for one."""
    if layer.config.get("output_padding") is not None:
        extras = zip(windows, layer.config.ints("output_padding", len(windows)), strict=True)
        return [(window.span // 2 * 2 if same else 0) - extra for window, extra in extras]
    if "output_shape" not in layer.config:
        return None
    excess = []
    for axis, window in zip(spatial_axes(layout_of(layer, x)), windows, strict=True):
        total = (
            (x.shape[axis] - 1) * window.stride + window.span - layer.config["output_shape"][axis]
        )
        if not isinstance(total, int):
            raise ModelError("its output_shape is fixed, so give its input's size with --input")
        excess.append(total)
    return excess
