"""Activation layers."""

from __future__ import annotations

from irgraph import ops
from irgraph.frontends.keras.convert.activations import relu, softmax
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.layers.common import as_float
from irgraph.ir.graph import Value
from irgraph.ir.types import DType

# Before, a row that is masked throughout gave equal shares; since, it gives zeros.
_SELECTS_SINCE = (3, 10)


@keras_layer("Activation", supports_masking=True)
def activation(layer: Layer, x: Value) -> Value:
    function = layer.activation()
    return x if function.name == "linear" else function(layer.b, as_float(layer, x))


@keras_layer("ReLU", supports_masking=True)
def general_relu(layer: Layer, x: Value) -> Value:
    config, x = layer.config, as_float(layer, x)
    slope, threshold = (float(config.get(key, 0)) for key in ("negative_slope", "threshold"))
    return relu(layer.b, x, slope, config.get("max_value"), threshold)


@keras_layer("LeakyReLU", supports_masking=True)
def leaky_relu(layer: Layer, x: Value) -> Value:
    slope = layer.config.get("negative_slope", layer.config.get("alpha", 0.3))
    return relu(layer.b, as_float(layer, x), float(slope))


@keras_layer("ELU", supports_masking=True)
def elu(layer: Layer, x: Value) -> Value:
    return layer.b.emit(ops.Elu(as_float(layer, x), float(layer.config.get("alpha", 1))))


@keras_layer("ThresholdedReLU", supports_masking=True)
def thresholded_relu(layer: Layer, x: Value) -> Value:
    return layer.b.where(layer.b.less(float(layer.config["theta"]), x), x, 0)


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
    b, mask, axis, x = layer.b, layer.mask, layer.config["axis"], as_float(layer, x)
    selects = layer.config.get("robust_masking", False) or not layer.dialect.predates(
        *_SELECTS_SINCE
    )
    if mask is None or layer.dialect.predates(2, 4):
        return softmax(b, x, axis)
    mask = mask if isinstance(mask, Value) else b.constant(mask)
    very_low = -3e4 if x.dtype is DType.F16 else -1e9
    if not selects:
        return softmax(b, b.add(x, b.mul(b.sub(1, b.cast(mask, x.dtype)), very_low)), axis)
    kept = mask if mask.dtype is DType.BOOL else b.less(0.5, b.cast(mask, DType.F32))
    y = softmax(b, b.where(kept, x, very_low), axis)
    return b.where(kept, y, 0) if layer.version >= 3 else y
