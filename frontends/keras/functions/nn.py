"""Activations, normalisation, convolution, pooling and attention as functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.keras.convert.activations import ACTIVATIONS, relu, softmax
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.functions.arguments import Bools, Floats, Ints, axes_of
from irgraph.frontends.keras.functions.arithmetic import sqrt, square
from irgraph.frontends.keras.functions.reductions import mean, norm, variance
from irgraph.frontends.keras.functions.table import as_layer, define, everywhere
from irgraph.frontends.keras.layers.attention import Masking, all_of, causal_mask, repeat_heads
from irgraph.frontends.keras.layers.common import EPSILON, unit_vectors
from irgraph.frontends.keras.layers.normalization import spread_over
from irgraph.frontends.tensorflow.convert.converters import convert_node
from irgraph.frontends.tensorflow.model.nodes import TFNode
from irgraph.ir import dims
from irgraph.ir.graph import Value
from irgraph.ops.normalization import standardize
from irgraph.transform.builder import Builder


def _define_activation(name: str, spellings: str) -> None:
    @define(spellings)
    def apply(b: Builder, x: Floats) -> Value:
        return ACTIVATIONS[name](b, x)


def _define_adjustable(name: str, spellings: str) -> None:
    @define(spellings)
    def apply(b: Builder, x: Floats, option: float) -> Value:
        return ACTIVATIONS[name](b, x, option)


def _in_keras(*names: str) -> str:
    return " ".join(f"ops.{name} activations.{name}" for name in names)


for _name in ("sigmoid", "softplus", "softsign"):
    _define_activation(_name, everywhere(_name) + f" activations.{_name}")
for _name in ("log_sigmoid", "relu6", "selu", "silu"):
    _define_activation(_name, _in_keras(_name) + f" tf.{_name}")
for _name in ("hard_silu", "hard_tanh", "sparse_plus", "sparse_sigmoid", "tanh_shrink"):
    _define_activation(_name, _in_keras(_name))
for _name in ("exponential", "linear", "mish", "tanh"):
    _define_activation(_name, f"activations.{_name}")
_define_activation("relu", "ops.relu tf.relu")
_define_activation("silu", _in_keras("swish") + " tf.swish")
_define_activation("hard_silu", _in_keras("hard_swish"))
_define_activation("hard_sigmoid", "ops.hard_sigmoid")
_define_activation("keras2_hard_sigmoid", "K.hard_sigmoid")
_define_adjustable("celu", _in_keras("celu(x, alpha=1)"))
_define_adjustable("elu", everywhere("elu(x, alpha=1)") + " activations.elu(x, alpha=1)")
_define_adjustable("gelu", "ops.gelu(x, approximate=1) activations.gelu(x, approximate=0)")
_define_adjustable("gelu", "tf.gelu(features, approximate=0)")
_define_adjustable("leaky_relu", _in_keras("leaky_relu(x, negative_slope=0.2)"))
_define_adjustable("leaky_relu", "tf.leaky_relu(features, alpha=0.2)")
_define_adjustable("hard_shrink", _in_keras("hard_shrink(x, threshold=0.5)"))
_define_adjustable("soft_shrink", _in_keras("soft_shrink(x, threshold=0.5)"))
_define_adjustable("squareplus", _in_keras("squareplus(x, b=4)"))


@define("activations.hard_sigmoid")
def _hard_sigmoid(layer: Layer, x: Floats) -> Value:
    return ACTIVATIONS["hard_sigmoid" if layer.version >= 3 else "keras2_hard_sigmoid"](layer.b, x)


@define("K.relu activations.relu")
def _shaped_relu(
    b: Builder,
    x: Floats,
    alpha: float = 0,
    max_value: float | None = None,
    threshold: float = 0,
    negative_slope: float = 0,
) -> Value:
    return relu(b, x, alpha or negative_slope, max_value, threshold)


@define(_in_keras("threshold"))
def _threshold(b: Builder, x: Floats, threshold: float, default_value: float) -> Value:
    return ACTIVATIONS["threshold"](b, x, threshold, default_value)


@define(_in_keras("softmax") + " K.softmax")
def _softmax(b: Builder, x: Floats, axis: Ints | None = (-1,)) -> Value:
    return softmax(b, x, axis)


@define(_in_keras("log_softmax"))
def _log_softmax(b: Builder, x: Floats, axis: Ints | None = (-1,)) -> Value:
    return softmax(b, x, axis, ops.LogSoftmax)


def _define_along_axis(name: str, spellings: str) -> None:
    @define(spellings)
    def apply(b: Builder, x: Floats, axis: int = -1) -> Value:
        return ACTIVATIONS[name](b, x, axis)


_define_along_axis("softmax", "tf.softmax(logits)")
_define_along_axis("log_softmax", "tf.log_softmax(logits)")
_define_along_axis("glu", _in_keras("glu"))
_define_along_axis("sparsemax", _in_keras("sparsemax"))


@define("tf.l2_normalize K.l2_normalize")
def _l2_normalize(b: Builder, x: Floats, axis: Ints | None = None, epsilon: float = 1e-12) -> Value:
    return unit_vectors(b, x, axes_of(x, axis), epsilon)


@define("ops.normalize")
def _normalize(
    b: Builder, x: Floats, axis: Ints | None = (-1,), order: int = 2, epsilon: float = EPSILON
) -> Value:
    if order == 2:
        return unit_vectors(b, x, axes_of(x, axis), epsilon**2)
    return b.div(x, b.maximum(norm(b, x, order, axis, True), epsilon))


@define("ops.rms_normalization")
def _rms_normalization(
    b: Builder, x: Floats, scale: Floats | None = None, axis: Ints = (-1,), epsilon: float = EPSILON
) -> Value:
    y = b.div(x, sqrt(b, b.add(mean(b, square(b, x), axis, True), epsilon)))
    return b.mul(y, b.cast(scale, x.dtype)) if scale else y


def _affine(
    b: Builder, y: Value, axes: list[int], scale: Value | None, bias: Value | None
) -> Value:
    for parameter, apply in ((scale, b.mul), (bias, b.add)):
        if parameter is not None:
            spread = parameter if parameter.rank == y.rank else spread_over(b, parameter, y, axes)
            y = apply(y, b.cast(spread, y.dtype))
    return y


@define("ops.layer_normalization")
def _layer_normalization(
    b: Builder,
    x: Floats,
    gamma: Floats | None = None,
    beta: Floats | None = None,
    axis: Ints = (-1,),
    epsilon: float = EPSILON,
    rms_scaling: bool = False,
) -> Value:
    axes = sorted(axes_of(x, axis))
    if rms_scaling:
        scaled = b.div(x, sqrt(b, b.add(variance(b, x, axis, True), epsilon)))
        return _affine(b, scaled, axes, gamma, None)
    return _affine(b, standardize(b, x, axes, epsilon), axes, gamma, beta)


@define("ops.batch_normalization")
def _batch_normalization(
    b: Builder,
    x: Floats,
    mean: Floats,
    variance: Floats,
    axis: int,
    offset: Floats | None = None,
    scale: Floats | None = None,
    epsilon: float = 1e-3,
) -> Value:
    (position,) = axes_of(x, [axis])
    return b.emit(ops.BatchNorm(x, scale, offset, mean, variance, axis=position, epsilon=epsilon))


def is_channels_first(data_format: str) -> bool:
    return {"channels_last": False, "NHWC": False, "channels_first": True, "NCHW": True}[
        data_format
    ]


@define("tf.bias_add(value) K.bias_add")
def _bias_add(b: Builder, x: Floats, bias: Floats, data_format: str = "channels_last") -> Value:
    return b.add(x, b.along(bias, 1, x.rank) if is_channels_first(data_format) else bias)


def _define_blocks(name: str, kind: Callable[..., ops.Spatial]) -> None:
    @define(f"tf.{name}(input) ops.{name}")
    def regroup(b: Builder, x: Value, block_size: int, data_format: str = "channels_last") -> Value:
        if is_channels_first(data_format) and data_format != "NCHW":
            raise UnsupportedError(f"{name} is supported with channels last only")
        layout = "NCHW" if is_channels_first(data_format) else "NHWC"
        return b.emit(kind(x, layout=layout, block=block_size))


_define_blocks("depth_to_space", ops.DepthToSpace)
_define_blocks("space_to_depth", ops.SpaceToDepth)


def _per_axis(numbers: tuple[int, ...] | None) -> Any:
    """As a layer's config has them: one for all axes, or one for each."""
    return numbers[0] if numbers and len(numbers) == 1 else numbers


def _define_pooling(name: str, kind: str) -> None:
    @define(f"ops.{name}_pool")
    def pool(
        layer: Layer,
        inputs: Floats,
        pool_size: Ints,
        strides: Ints | None = None,
        padding: str = "valid",
        data_format: str | None = None,
    ) -> Value:
        sizes = {"pool_size": _per_axis(pool_size), "strides": _per_axis(strides)}
        options = {"padding": padding.lower(), "data_format": data_format}
        return as_layer(layer, f"{kind}Pooling{inputs.rank - 2}D", inputs, **sizes, **options)

    @define(f"ops.adaptive_{name}_pool")
    def adaptive_pool(
        layer: Layer, inputs: Floats, output_size: Ints, data_format: str | None = None
    ) -> Value:
        options = {"output_size": _per_axis(output_size), "data_format": data_format}
        return as_layer(layer, f"Adaptive{kind}Pooling{inputs.rank - 2}D", inputs, **options)


_define_pooling("max", "Max")
_define_pooling("average", "Average")


def _convolve(layer: Layer, kind: str, x: Value, kernel: Value, **options: Any) -> Value:
    options |= {key: _per_axis(options[key]) for key in ("strides", "dilation_rate")}
    options |= {"padding": options["padding"].lower(), "kernel_size": kernel.shape[:-2]}
    return as_layer(layer, kind.format(x.rank - 2), x, kernel, use_bias=False, **options)


@define("ops.conv K.conv1d(x) K.conv2d(x) K.conv3d(x)")
def convolve(
    layer: Layer,
    inputs: Floats,
    kernel: Floats,
    strides: Ints = (1,),
    padding: str = "valid",
    data_format: str = "channels_last",
    dilation_rate: Ints = (1,),
) -> Value:
    if layer.dialect.backend == "theano":
        raise UnsupportedError("Theano's convolution function is not supported")
    channels = inputs.shape[1 if is_channels_first(data_format) else -1]
    return _convolve(
        layer,
        "Conv{}D",
        inputs,
        kernel,
        filters=kernel.shape[-1],
        groups=channels // kernel.shape[-2],
        strides=strides,
        padding=padding,
        data_format=data_format,
        dilation_rate=dilation_rate,
    )


@define("ops.depthwise_conv")
def convolve_each_channel(
    layer: Layer,
    inputs: Floats,
    kernel: Floats,
    strides: Ints = (1,),
    padding: str = "valid",
    data_format: str = "channels_last",
    dilation_rate: Ints = (1,),
) -> Value:
    grouped = layer.b.reshape(kernel, (*kernel.shape[:-2], 1, -1))
    return convolve(layer, inputs, grouped, strides, padding, data_format, dilation_rate)


@define("ops.separable_conv")
def _separable_convolution(
    layer: Layer,
    inputs: Floats,
    depthwise_kernel: Floats,
    pointwise_kernel: Floats,
    strides: Ints = (1,),
    padding: str = "valid",
    data_format: str = "channels_last",
    dilation_rate: Ints = (1,),
) -> Value:
    options = strides, padding, data_format, dilation_rate
    spatial = convolve_each_channel(layer, inputs, depthwise_kernel, *options)
    return convolve(layer, spatial, pointwise_kernel, data_format=data_format)


@define("ops.conv_transpose")
def _transposed_convolution(
    layer: Layer,
    inputs: Floats,
    kernel: Floats,
    strides: Ints = (1,),
    padding: str = "valid",
    output_padding: Ints | None = None,
    data_format: str = "channels_last",
    dilation_rate: Ints = (1,),
) -> Value:
    return _convolve(
        layer,
        "Conv{}DTranspose",
        inputs,
        kernel,
        filters=kernel.shape[-2],
        strides=strides,
        padding=padding,
        output_padding=_per_axis(output_padding),
        data_format=data_format,
        dilation_rate=dilation_rate,
    )


@define("ops.dot_product_attention")
def _dot_product_attention(
    b: Builder,
    query: Floats,
    key: Floats,
    value: Floats,
    bias: Floats | None = None,
    mask: Bools | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    flash_attention: bool = False,
) -> Value:
    _, _, heads, size = query.shape
    q, k, v = (b.move_axis(repeat_heads(b, x, 2, heads), 2, 1) for x in (query, key, value))
    q = b.div(q, sqrt(b, b.sizes(size, q.dtype))) if scale is None else b.mul(q, scale)
    scores = b.emit(ops.MatMul(q, b.move_axis(k, -1, -2)))
    scores = b.add(scores, bias) if bias else scores
    allowed = all_of(b, [mask, causal_mask(b, *scores.shape[2:]) if is_causal else None])
    weights = Masking(replaces=True).softmax(b, scores, allowed)
    return b.move_axis(b.emit(ops.MatMul(weights, v)), 1, 2)


@define("tf.local_response_normalization tf.lrn")
def _local_response_norm(
    b: Builder,
    input: Floats,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
) -> Value:
    scalars = {"bias": float(bias), "alpha": float(alpha), "beta": float(beta)}
    node = TFNode("lrn", "LRN", attributes={"depth_radius": depth_radius, **scalars})
    (result,) = convert_node(node, [input], b)
    assert isinstance(result, Value)
    return result


@define("tf.image.per_image_standardization")
def _standardize_images(b: Builder, image: Floats) -> Value:
    axes = (-3, -2, -1)
    count = b.cast(b.sizes(dims.product(image.shape[-3:])), image.dtype)
    deviation = sqrt(b, variance(b, image, axes, keepdims=True))
    centred = b.sub(image, mean(b, image, axes, keepdims=True))
    return b.div(centred, b.maximum(deviation, b.emit(ops.Rsqrt(count))))
