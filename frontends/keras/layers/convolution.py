"""Convolutions: plain, depthwise, separable and transposed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from irgraph.errors import ModelError, UnsupportedError, warn
from irgraph.formulas import windows
from irgraph.formulas.windows import Sweep
from irgraph.frontends.keras.convert.addition import moved_shape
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
from irgraph.frontends.keras.model.releases import OUTPUT_PADDING, STORED_OUTPUT_PADDING
from irgraph.ir.axes import spatial_axes
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value


def sweep_of(layer: Layer, x: Value, *paddings: str) -> Sweep:
    """`paddings` are those that the layer may have besides "valid"."""
    config, layout = layer.config, layout_of(layer, x)
    steps = (config.ints(key, x.rank - 2, 1) for key in ("strides", "dilation_rate"))
    return Sweep(layout, next(steps), next(steps), config.choice("padding", "valid", *paddings))


def padded(layer: Layer, sweep: Sweep, kernel: Value) -> Sweep:
    """The sweep, with pads in place of a padding that only Keras has."""
    spans, name = sweep.windows(kernel.shape), str(sweep.pads)
    if name in ("causal", "full"):
        pads = tuple((w.span - 1, w.span - 1 if name == "full" else 0) for w in spans)
        return replace(sweep, pads=pads)
    on_theano = name == "same" and layer.dialect.backend == "theano"
    return replace(sweep, pads=theano.convolution_pads(spans)) if on_theano else sweep


def _sweep(layer: Layer, x: Value, kernel: Value) -> Sweep:
    return padded(layer, sweep_of(layer, x, "same", "causal", "full"), kernel)


def _kernel(layer: Layer, x: Value, role: str, *channels: Dim) -> Value:
    return layer.weight(role, (*layer.config.ints("kernel_size", x.rank - 2), *channels))


def _channels(layer: Layer, x: Value) -> Dim:
    return x.shape[layout_of(layer, x).index("C")]


def _finished(layer: Layer, convolve: Callable[[Value | None], Value], size: int | None) -> Value:
    """The convolution with its bias, if it has one, and its activation."""
    y = convolve(bias := optional_bias(layer, size))
    shape = (*bias.shape, *[1] * (y.rank - 2)) if bias and layer.channels_first else ()
    if bias and (moved := moved_shape(layer, y, shape)):
        y = layer.b.add(convolve(None), layer.b.reshape(bias, moved))
    return layer.activation()(layer.b, y)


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
    operands = layer.b, as_float(layer, x), kernel, _sweep(layer, x, kernel)
    return _finished(layer, lambda bias: windows.convolve(*operands, bias, groups), filters)


# Keras 2 writes `groups` for the layers below, which never read it.
@keras_layer("DepthwiseConv1D", "DepthwiseConv2D", ignore=["groups", "filters"])
@keras_layer("SeparableConv1D", "SeparableConv2D", ignore=["groups"])
def depthwise_convolution(layer: Layer, x: Value) -> Value:
    b, x, multiplier = layer.b, as_float(layer, x), layer.config.get("depth_multiplier", 1)
    kernel = _kernel(layer, x, "depthwise_kernel", _channels(layer, x), multiplier)
    sweep = _sweep(layer, x, kernel)
    each_channel = partial(windows.convolve_each_channel, b, x, kernel, sweep)
    if not layer.kind.startswith("Separable"):
        return _finished(layer, each_channel, None)
    y, filters = each_channel(None), layer.config["filters"]
    mixing = layer.weight("pointwise_kernel", (*[1] * (x.rank - 2), _channels(layer, y), filters))
    return _finished(layer, partial(windows.convolve, b, y, mixing, Sweep(sweep.layout)), filters)


@keras_layer(*for_ranks("Conv{}DTranspose"), ignore=["groups"])
def transposed_convolution(layer: Layer, x: Value) -> Value:
    config, sweep, filters = layer.config, sweep_of(layer, x, "same"), layer.config["filters"]
    kernel = _kernel(layer, x, "kernel", filters, _channels(layer, x))
    stated = config.get("output_padding") is not None
    extras = config.ints("output_padding", x.rank - 2) if stated else None
    sizes = transposed_sizes(x, kernel, sweep, extras)
    if layer.version >= 3 and "output_padding" not in config:
        sizes = _without_stored_padding(layer, x, kernel, sweep) or sizes
    if "output_shape" in config and not stated:
        sizes = [config["output_shape"][axis] for axis in spatial_axes(sweep.layout)]
        if not all(isinstance(x.shape[axis], int) for axis in spatial_axes(sweep.layout)):
            raise ModelError("its output_shape is fixed, so give its input's size with --input")
    theano_same = sweep.pads == "same" and layer.dialect.backend == "theano"
    if theano_same and any(window.span % 2 == 0 for window in sweep.windows(kernel.shape)):
        raise UnsupportedError('Theano\'s "same" is supported only for odd kernel sizes')
    operands = layer.b, as_float(layer, x), kernel, padded(layer, sweep, kernel), sizes
    return _finished(layer, partial(windows.convolve_transposed, *operands), filters)


def _without_stored_padding(layer: Layer, x: Value, kernel: Value, sweep: Sweep) -> list[Dim]:
    """The sizes where the config lacks `output_padding`, if something else tells them."""
    if layer.spec.live is not None:
        extras = getattr(layer.spec.live, "output_padding", None)
        extras = (extras,) * (x.rank - 2) if isinstance(extras, int) else extras
        return transposed_sizes(x, kernel, sweep, extras)
    axes, built_for, given = (
        spatial_axes(sweep.layout),
        layer.spec.input_shape,
        layer.spec.output_shape,
    )
    if built_for and given and all(built_for[axis] == x.shape[axis] for axis in axes):
        return [given[axis] for axis in axes]
    is_strided = any(window.stride > 1 for window in sweep.windows(kernel.shape))
    dialect = layer.dialect
    if is_strided and dialect.has(OUTPUT_PADDING) and not dialect.has(STORED_OUTPUT_PADDING):
        warn(
            f"{layer.origin}: this release of Keras does not save output_padding, so it is read as "
            "None, as Keras itself would; if the layer had one, compile the live model"
        )
    return []


def transposed_sizes(
    x: Value, kernel: Value, sweep: Sweep, output_padding: Sequence[int] | None
) -> list[Dim]:
    """The spatial sizes that Keras gives the result of a transposed convolution."""
    same, sizes = sweep.pads == "same", []
    for index, window in enumerate(sweep.windows(kernel.shape)):
        last = (x.shape[spatial_axes(sweep.layout)[index]] - 1) * window.stride
        if output_padding is None:
            sizes.append(last + (window.stride if same else max(window.span, window.stride)))
        else:
            sizes.append(last + (window.span % 2 if same else window.span) + output_padding[index])
    return sizes
