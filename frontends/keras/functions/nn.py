"""Activations, normalisation, convolution, pooling and attention as functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irgraph import ops
from irgraph.errors import UnsupportedError, shown
from irgraph.formulas import attention, statistics, windows
from irgraph.formulas.arithmetic import UNARY, sqrt
from irgraph.formulas.attention import softmax
from irgraph.formulas.statistics import unit_vectors
from irgraph.formulas.windows import Sweep
from irgraph.frontends.keras.convert.activations import ACTIVATIONS, relu
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.functions.arguments import (
    Bools,
    Floats,
    Ints,
    Numbers,
    OnlyFloats,
    as_tensor,
    axes_of,
)
from irgraph.frontends.keras.functions.reductions import mean, norm, variance
from irgraph.frontends.keras.functions.table import define, everywhere
from irgraph.frontends.keras.layers.common import EPSILON
from irgraph.frontends.keras.layers.convolution import padded, transposed_sizes
from irgraph.frontends.keras.layers.normalization import rms_scaled
from irgraph.frontends.keras.model import releases
from irgraph.ir import dims
from irgraph.ir.axes import channels_first, channels_last
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_LAST = "channels_last"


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
for _name in ("log_sigmoid", "selu", "silu"):
    _define_activation(_name, _in_keras(_name) + f" tf.{_name}")
for _name in ("hard_silu", "hard_tanh", "sparse_plus", "sparse_sigmoid", "tanh_shrink"):
    _define_activation(_name, _in_keras(_name))
for _name in ("exponential", "linear", "mish", "tanh"):
    _define_activation(_name, f"activations.{_name}")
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


@define(_in_keras("relu6") + " tf.relu6")
def _relu6(b: Builder, x: Numbers) -> Value:
    return UNARY["relu6"](b, x)


@define(everywhere("relu") + " activations.relu")
def _shaped_relu(
    b: Builder,
    x: Numbers,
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


@define(_in_keras("sparsemax"))
def _sparsemax(layer: Layer, x: Floats, axis: int = -1) -> Value:
    is_true = layer.dialect.has(releases.TRUE_SPARSEMAX, layer.path)
    return ACTIVATIONS["sparsemax" if is_true else "early_sparsemax"](layer.b, x, axis)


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
    b: Builder,
    x: OnlyFloats,
    scale: Floats | None = None,
    axis: Ints = (-1,),
    epsilon: float = EPSILON,
) -> Value:
    y = statistics.rms_norm(b, x, axis, epsilon)
    return b.mul(y, b.cast(scale, x.dtype)) if scale else y


@define("ops.layer_normalization")
def _layer_normalization(
    b: Builder,
    x: OnlyFloats,
    gamma: Floats | None = None,
    beta: Floats | None = None,
    axis: Ints = (-1,),
    epsilon: float = EPSILON,
    rms_scaling: bool = False,
) -> Value:
    axes = sorted(axes_of(x, axis))
    scale, bias = (each and b.cast(each, x.dtype) for each in (gamma, beta))
    if rms_scaling:
        return rms_scaled(b, x, axes, scale, epsilon)
    return statistics.layer_norm(b, x, axes, scale, bias, epsilon)


@define("ops.batch_normalization")
def _batch_normalization(
    b: Builder,
    x: OnlyFloats,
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
def _bias_add(b: Builder, x: Numbers, bias: Any, data_format: str = _LAST) -> Value:
    bias = as_tensor(b, bias, x.dtype)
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


def _per_axis(x: Value, numbers: tuple[int, ...]) -> tuple[int, ...]:
    """From one number for all spatial axes, or one for each."""
    return numbers * (x.rank - 2) if len(numbers) == 1 else numbers


def sweep_over(
    x: Value, strides: Ints = (), padding: Any = "valid", order: str = _LAST, dilations: Ints = ()
) -> Sweep:
    layout = (channels_first if is_channels_first(order) else channels_last)(x.rank)
    return Sweep(layout, _per_axis(x, strides), _per_axis(x, dilations), padding.lower())


def _define_pooling(name: str, kind: type[ops.Pool]) -> None:
    @define(f"ops.{name}_pool")
    def pool(
        b: Builder,
        inputs: Numbers,
        pool_size: Ints,
        strides: Ints = (),
        padding: str = "valid",
        data_format: str = _LAST,
    ) -> Value:
        sweep = sweep_over(inputs, strides, padding, data_format)
        return windows.pool(b, kind, inputs, _per_axis(inputs, pool_size), sweep)

    @define(f"ops.adaptive_{name}_pool(inputs)")
    def adaptive_pool(b: Builder, x: Numbers, output_size: Ints, data_format: str = _LAST) -> Value:
        layout = sweep_over(x, order=data_format).layout
        return windows.adaptive_pool(b, kind, x, _per_axis(x, output_size), layout)


def _define_convolution(spellings: str, formula: Callable[..., Value]) -> None:
    @define(spellings)
    def convolve(
        layer: Layer,
        inputs: Floats,
        kernel: Floats,
        strides: Ints = (1,),
        padding: str = "valid",
        data_format: str = _LAST,
        dilation_rate: Ints = (1,),
    ) -> Value:
        if layer.dialect.backend == "theano":
            raise UnsupportedError("Theano's convolution function is not supported")
        b, sweep = layer.b, sweep_over(inputs, strides, padding, data_format, dilation_rate)
        return formula(b, inputs, b.cast(kernel, inputs.dtype), padded(layer, sweep, kernel))


_define_pooling("max", ops.MaxPool)
_define_pooling("average", ops.AveragePool)
_define_convolution("ops.conv K.conv1d(x) K.conv2d(x) K.conv3d(x)", windows.convolve)
_define_convolution("ops.depthwise_conv", windows.convolve_each_channel)


@define("ops.separable_conv")
def _separable_convolution(
    b: Builder,
    inputs: Floats,
    depthwise_kernel: Floats,
    pointwise_kernel: Floats,
    strides: Ints = (1,),
    padding: str = "valid",
    data_format: str = _LAST,
    dilation_rate: Ints = (1,),
) -> Value:
    sweep = sweep_over(inputs, strides, padding, data_format, dilation_rate)
    spatial = windows.convolve_each_channel(
        b, inputs, b.cast(depthwise_kernel, inputs.dtype), sweep
    )
    return windows.convolve(b, spatial, b.cast(pointwise_kernel, inputs.dtype), Sweep(sweep.layout))


@define("ops.conv_transpose")
def _transposed_convolution(
    b: Builder,
    inputs: Floats,
    kernel: Floats,
    strides: Ints = (1,),
    padding: str = "valid",
    output_padding: Ints | None = None,
    data_format: str = _LAST,
    dilation_rate: Ints = (1,),
) -> Value:
    sweep = sweep_over(inputs, strides, padding, data_format, dilation_rate)
    if sweep.pads not in ("same", "valid"):
        raise UnsupportedError(f"the padding {shown(padding)} is not supported")
    extras = output_padding and _per_axis(inputs, output_padding)
    sizes = transposed_sizes(inputs, kernel, sweep, extras)
    return windows.convolve_transposed(b, inputs, b.cast(kernel, inputs.dtype), sweep, sizes)


@define("ops.dot_product_attention")
def _dot_product_attention(
    layer: Layer,
    query: OnlyFloats,
    key: Floats,
    value: Floats,
    bias: Floats | None = None,
    mask: Bools | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    flash_attention: bool = False,
) -> Value:
    b, dialect = layer.b, layer.dialect
    if dialect.backend in ("", "tensorflow") and not dialect.has(releases.SCALED_SCORES):
        raise UnsupportedError(
            "on TensorFlow, this release of Keras squares the scores in place of scaling them; "
            "save the model with a later one"
        )
    causal = attention.causal_mask(b, query.shape[1], key.shape[1]) if is_causal else None
    allowed = attention.joint_mask(b, [mask, causal])
    masking = attention.Masking(replaces=True, absolute=True)
    return attention.attend(b, (query, key, value), [1], allowed, masking, scale, bias)[0]


for _name in ("local_response_normalization", "lrn"):
    define(f"tf.{_name}(input, depth_radius)")(statistics.local_response_norm)


@define("tf.image.per_image_standardization")
def _standardize_images(b: Builder, image: Floats) -> Value:
    axes, image = (-3, -2, -1), b.cast(image, DType.F32)
    count = b.cast(b.sizes(dims.product(image.shape[-3:])), image.dtype)
    deviation = sqrt(b, variance(b, image, axes, keepdims=True))
    centred = b.sub(image, mean(b, image, axes, keepdims=True))
    return b.div(centred, b.maximum(deviation, b.emit(ops.Rsqrt(count))))
