"""Activation layers."""

from __future__ import annotations

from irgraph import ops
from irgraph.formulas.attention import Masking
from irgraph.frontends.keras.convert.activations import relu
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.layers.common import as_float, as_float_operand, listed_axes
from irgraph.frontends.keras.model import releases
from irgraph.ir.graph import Value
from irgraph.ir.types import DType


@keras_layer("Activation", supports_masking=True)
def activation(layer: Layer, x: Value) -> Value:
    function = layer.activation()
    keeps_integers = function.name in ("linear", "relu", "relu6")
    return function(layer.b, x if keeps_integers else as_float_operand(layer, x))


@keras_layer("ReLU", supports_masking=True)
def general_relu(layer: Layer, x: Value) -> Value:
    config = layer.config
    slope, threshold = (float(config.get(key, 0)) for key in ("negative_slope", "threshold"))
    y = relu(layer.b, x, slope, config.get("max_value"), threshold)
    drops_mask = layer.mask and not layer.dialect.has(releases.RELU_MASKS, layer.path)
    return layer.with_mask(y, None) if drops_mask else y


@keras_layer("LeakyReLU", supports_masking=True)
def leaky_relu(layer: Layer, x: Value) -> Value:
    slope = layer.config.get("negative_slope", layer.config.get("alpha", 0.3))
    return relu(layer.b, as_float_operand(layer, x), float(slope))


@keras_layer("ELU", supports_masking=True)
def elu(layer: Layer, x: Value) -> Value:
    return layer.b.emit(ops.Elu(as_float_operand(layer, x), float(layer.config.get("alpha", 1))))


@keras_layer("ThresholdedReLU", supports_masking=True)
def thresholded_relu(layer: Layer, x: Value) -> Value:
    b = layer.b
    # A product, as in Keras, so that NaN stays NaN.
    return b.mul(x, b.cast(b.less(float(layer.config["theta"]), x), x.dtype))


# The shapes of their weights already show which axes are shared.
@keras_layer("PReLU", supports_masking=True, ignore=["shared_axes"])
def prelu(layer: Layer, x: Value) -> Value:
    return layer.b.emit(ops.PRelu(as_float(layer, x), layer.weight("alpha", [None] * (x.rank - 1))))


@keras_layer("ParametricSoftplus", supports_masking=True, ignore=["shared_axes"])
def parametric_softplus(layer: Layer, x: Value) -> Value:
    b = layer.b
    alpha, beta = layer.weights("alpha", "beta")
    return b.mul(b.emit(ops.Softplus(b.mul(x, beta))), alpha)


@keras_layer("SReLU", supports_masking=True, ignore=["shared_axes"])
def s_shaped_relu(layer: Layer, x: Value) -> Value:
    b = layer.b
    left, left_slope, width, right_slope = layer.weights("t_left", "a_left", "t_right", "a_right")
    right = b.add(left, b.emit(ops.Abs(width)))
    below = b.mul(b.minimum(b.sub(x, left), 0), left_slope)
    above = b.mul(b.maximum(b.sub(x, right), 0), right_slope)
    return b.add(b.add(b.minimum(b.maximum(x, left), right), below), above)


@keras_layer("Softmax", supports_masking=True)
def masked_softmax(layer: Layer, x: Value) -> Value:
    b, dialect, x = layer.b, layer.dialect, as_float_operand(layer, x)
    mask = layer.mask
    # In TensorFlow 2.4, a mask of steps would have failed; so it was 2.3, which states the same.
    is_older = dialect.release == "2.4.0" and isinstance(mask, Value) and mask.rank < x.rank
    if mask is not None and (is_older or not dialect.has(releases.SOFTMAX_MASKS, layer.path)):
        mask = None
    selects = layer.config.get("robust_masking", False) or (
        mask is not None and dialect.has(releases.SOFTMAX_ZEROES, layer.path)
    )
    mask = mask if isinstance(mask, Value | None) else b.constant(mask)
    if mask and selects and mask.dtype is not DType.BOOL:
        mask = b.less(0.5, b.cast(mask, DType.F32))
    masking = Masking(replaces=selects, zeroes=selects and layer.version >= 3)
    return masking.softmax(b, x, mask, listed_axes(layer.config["axis"], x.rank))
