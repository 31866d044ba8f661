"""Normalisation layers. Under mixed precision, they compute in float32."""

from __future__ import annotations

from collections.abc import Sequence

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas import statistics
from irgraph.formulas.statistics import affine, spread_over
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.layers.common import (
    as_float,
    as_float_operand,
    in_compute_type,
    listed_axes,
)
from irgraph.frontends.keras.model import releases
from irgraph.ir import dims
from irgraph.ir.axes import channels_first, channels_last, normalize_axis
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.normalization import standardize
from irgraph.transform.builder import Builder

_LEAST_FUSED_EPSILON = 1.001e-5
_TRAINING_KEYS = ("fused", "synchronized", "renorm_clipping", "renorm_momentum")


def _widened(layer: Layer, x: Value) -> Value:
    if not (x.dtype.is_float or "BatchNorm" in layer.kind):
        raise UnsupportedError("Keras would round its result to integers; cast its input to floats")
    x = as_float(layer, x)
    return layer.b.cast(x, DType.F32) if x.dtype is DType.F16 else x


def _parameter(layer: Layer, role: str, x: Value, shape: Sequence[Dim] | None) -> Value:
    return layer.b.cast(layer.weight(role, shape, cast=False), x.dtype)


def _scale_and_bias(
    layer: Layer, x: Value, shape: Sequence[Dim] | None
) -> tuple[Value | None, Value | None]:
    scale = _parameter(layer, "gamma", x, shape) if layer.config.get("scale", True) else None
    return scale, _parameter(layer, "beta", x, shape) if layer.config.get("center", True) else None


@keras_layer(
    "BatchNormalization",
    "BatchNormalizationV1",
    "BatchNormalizationV2",
    "SyncBatchNormalization",
    supports_masking=True,
    autocast=False,
    ignore=_TRAINING_KEYS,
)
def batch_normalization(layer: Layer, x: Value) -> Value:
    b, config, x = layer.b, layer.config, _widened(layer, x)
    # The saved axes count the extra one that virtual batches add.
    virtual = config.get("virtual_batch_size") is not None
    axes = [axis - virtual for axis in listed_axes(config.get("axis", -1), x.rank + virtual)]
    epsilon, momentum = float(config["epsilon"]), float(config.get("momentum", 0.99))
    # With several axes, or virtual batches, the weights have unit axes to broadcast.
    plain = len(axes) == 1 and not virtual
    shape = [x.shape[axes[0]]] if plain else None
    scale, bias = _scale_and_bias(layer, x, shape)
    mean, variance = (_parameter(layer, r, x, shape) for r in ("moving_mean", "moving_variance"))
    if renorm := config.get("renorm"):
        layer.weights("moving_stddev", "renorm_mean", "renorm_stddev")
    always_batch = config.choice("mode", 0, 2) == 2
    frozen = not config.get("trainable", True) and layer.dialect.has(releases.FROZEN_STATISTICS)
    if epsilon < _LEAST_FUSED_EPSILON and _raises_epsilon(layer, x, axes):
        epsilon = _LEAST_FUSED_EPSILON
    if always_batch or (layer.training and not frozen):
        if renorm or not plain or layer.mask is not None:
            raise UnsupportedError("training=True is supported only for plain batch statistics")
        others = [axis for axis in range(x.rank) if axis not in axes]
        y = affine(b, standardize(b, x, others, epsilon), axes, scale, bias)
    elif plain:
        y = b.emit(
            ops.BatchNorm(
                x, scale, bias, mean, variance, axis=axes[0], epsilon=epsilon, momentum=momentum
            )
        )
    else:
        deviation = b.emit(ops.Sqrt(b.add(spread_over(b, variance, x, axes), epsilon)))
        y = affine(b, b.div(b.sub(x, spread_over(b, mean, x, axes)), deviation), axes, scale, bias)
    return in_compute_type(layer, y)


def _raises_epsilon(layer: Layer, x: Value, axes: list[int]) -> bool:
    dialect = layer.dialect
    is_on_tensorflow = dialect.major == 2 and dialect.backend in ("", "tensorflow")
    is_fused = x.rank == 4 and axes in ([1], [3]) and layer.spec.config.get("fused") is not False
    is_fused &= layer.training or dialect.has(releases.FUSED_INFERENCE)
    return is_on_tensorflow and is_fused and not dialect.has(releases.SMALL_EPSILON)


@keras_layer("LayerNormalization", supports_masking=True, autocast=False)
def layer_normalization(layer: Layer, x: Value) -> Value:
    b, x = layer.b, _widened(layer, x)
    axes = listed_axes(layer.config.get("axis", -1), x.rank)
    shape, epsilon = [x.shape[axis] for axis in axes], float(layer.config["epsilon"])
    is_unstated = layer.version >= 3 and not layer.dialect.has(releases.STORED_RMS_SCALING)
    lacks_beta = layer.config.get("center") and len(layer.weight_names) <= layer.config.get(
        "scale", 0
    )
    if layer.config.get("rms_scaling") or (is_unstated and lacks_beta):
        layer.config.ignore("scale", "center")
        scale = _parameter(layer, "gamma", x, shape)
        return in_compute_type(layer, rms_scaled(b, x, axes, scale, epsilon))
    scale_and_bias = _scale_and_bias(layer, x, shape)
    return in_compute_type(layer, statistics.layer_norm(b, x, axes, *scale_and_bias, epsilon))


def rms_scaled(b: Builder, x: Value, axes: list[int], scale: Value | None, epsilon: float) -> Value:
    """Despite its name, Keras's `rms_scaling` divides by the standard deviation."""
    deviation = b.emit(ops.Sqrt(b.add(statistics.variance(b, x, axes, keepdims=True), epsilon)))
    return affine(b, b.div(x, deviation), axes, scale, None)


@keras_layer("RMSNormalization")
def rms_normalization(layer: Layer, x: Value) -> Value:
    b, wide = layer.b, _widened(layer, x)
    axes = listed_axes(layer.config.get("axis", -1), x.rank)
    scale = b.cast(layer.weight("scale", [x.shape[axis] for axis in axes]), wide.dtype)
    y = statistics.rms_norm(b, wide, axes, layer.config["epsilon"])
    # Keras broadcasts the scale from the right, whichever axes it belongs to.
    return in_compute_type(layer, b.mul(y, scale))


@keras_layer("GroupNormalization", supports_masking=True, autocast=False)
def group_normalization(layer: Layer, x: Value) -> Value:
    b, config, x = layer.b, layer.config, _widened(layer, x)
    if layer.mask is not None and layer.version < 3:
        raise UnsupportedError("statistics under a mask are not supported")
    axis = normalize_axis(config.get("axis", -1), x.rank)
    channels = x.shape[axis]
    if not isinstance(channels, int):
        raise ModelError("the size of its channel axis must be fixed; give it with --input")
    scale, bias = _scale_and_bias(layer, x, [channels])
    last = b.move_axis(x, axis, -1) if axis != 1 else x
    image = last if 3 <= x.rank <= 5 else _as_sequence(b, last, axis == 1)
    y = ops.GroupNorm(
        image,
        scale or b.full([channels], 1, x.dtype),
        bias or b.full([channels], 0, x.dtype),
        layout=(channels_first if axis == 1 else channels_last)(image.rank),
        groups=channels if config["groups"] == -1 else config["groups"],
        epsilon=float(config["epsilon"]),
    )
    result = b.reshape(b.emit(y), last.shape)
    return in_compute_type(layer, b.move_axis(result, -1, axis) if axis != 1 else result)


def _as_sequence(b: Builder, x: Value, channels_lead: bool) -> Value:
    if channels_lead:
        return b.reshape(x, (*x.shape[:2], dims.product(x.shape[2:])))
    return b.reshape(x, (x.shape[0], dims.product(x.shape[1:-1]), x.shape[-1]))


@keras_layer("UnitNormalization", supports_masking=True)
def unit_normalization(layer: Layer, x: Value) -> Value:
    axes = listed_axes(layer.config.get("axis", -1), x.rank)
    least_square = 1e-24 if layer.dialect.has(releases.SMALL_NORMS) else 1e-12
    return statistics.unit_vectors(layer.b, as_float_operand(layer, x), axes, least_square)
