"""Normalisation layers. Under mixed precision, they compute in float32."""

from __future__ import annotations

from collections.abc import Sequence

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.layers.common import as_float, listed_axes, unit_vectors
from irgraph.ir import dims
from irgraph.ir.axes import channels_first, channels_last, normalize_axis
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.normalization import standardize
from irgraph.transform.builder import Builder

_TRAINING_KEYS = (
    "fused",
    "synchronized",
    "renorm_clipping",
    "renorm_momentum",
)


def _widened(layer: Layer, x: Value) -> Value:
    x = as_float(layer, x)
    return layer.b.cast(x, DType.F32) if x.dtype is DType.F16 else x


def _narrowed(layer: Layer, y: Value) -> Value:
    return layer.b.cast(y, layer.dtype) if layer.policy and layer.dtype.is_float else y


def _parameter(layer: Layer, role: str, x: Value, shape: Sequence[Dim] | None) -> Value:
    return layer.b.cast(layer.weight(role, shape, cast=False), x.dtype)


def _scale_and_bias(
    layer: Layer, x: Value, shape: Sequence[Dim] | None
) -> tuple[Value | None, Value | None]:
    scale = _parameter(layer, "gamma", x, shape) if layer.config.get("scale", True) else None
    return scale, _parameter(layer, "beta", x, shape) if layer.config.get("center", True) else None


def spread_over(b: Builder, parameter: Value, x: Value, axes: Sequence[int]) -> Value:
    """A parameter with the sizes of these axes of x, shaped to broadcast against it."""
    sizes = [size for size in parameter.shape if size != 1]
    first = min(axes, default=x.rank)
    varying = [axis for axis in axes if x.shape[axis] != 1]
    if len(sizes) != len(varying):
        raise ModelError(f"a weight of shape {list(parameter.shape)} does not fit {x.type}")
    by_axis = dict(zip(varying, sizes, strict=True))
    return b.reshape(parameter, [by_axis.get(axis, 1) for axis in range(first, x.rank)])


def _scaled(
    b: Builder, y: Value, scale: Value | None, bias: Value | None, axes: list[int]
) -> Value:
    y = y if scale is None else b.mul(y, spread_over(b, scale, y, axes))
    return y if bias is None else b.add(y, spread_over(b, bias, y, axes))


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
    frozen = not config.get("trainable", True) and not layer.dialect.predates(2, 3)
    if always_batch or (layer.training and not frozen):
        if renorm or not plain or layer.mask is not None:
            raise UnsupportedError("training=True is supported only for plain batch statistics")
        others = [axis for axis in range(x.rank) if axis not in axes]
        y = _scaled(b, standardize(b, x, others, epsilon), scale, bias, axes)
    elif plain:
        y = b.emit(
            ops.BatchNorm(
                x, scale, bias, mean, variance, axis=axes[0], epsilon=epsilon, momentum=momentum
            )
        )
    else:
        deviation = b.emit(ops.Sqrt(b.add(spread_over(b, variance, x, axes), epsilon)))
        y = _scaled(b, b.div(b.sub(x, spread_over(b, mean, x, axes)), deviation), scale, bias, axes)
    return _narrowed(layer, y)


@keras_layer("LayerNormalization", supports_masking=True, autocast=False)
def layer_normalization(layer: Layer, x: Value) -> Value:
    b, x = layer.b, _widened(layer, x)
    axes, epsilon = (
        listed_axes(layer.config.get("axis", -1), x.rank),
        float(layer.config["epsilon"]),
    )
    shape = [x.shape[axis] for axis in axes]
    if layer.config.get("rms_scaling"):
        # Despite the name, this divides by the standard deviation.
        layer.config.ignore("scale", "center")
        centred = b.sub(x, b.reduce(ops.ReduceMean, x, axes, keepdims=True))
        y = b.div(x, _root_mean_square(b, centred, axes, epsilon))
        return _narrowed(layer, _scaled(b, y, _parameter(layer, "gamma", x, shape), None, axes))
    scale, bias = _scale_and_bias(layer, x, shape)
    if axes == list(range(axes[0], x.rank)):
        return _narrowed(
            layer, b.emit(ops.LayerNorm(x, scale, bias, axis=axes[0], epsilon=epsilon))
        )
    return _narrowed(layer, _scaled(b, standardize(b, x, axes, epsilon), scale, bias, axes))


def _root_mean_square(b: Builder, x: Value, axes: list[int], epsilon: float) -> Value:
    return b.emit(
        ops.Sqrt(b.add(b.reduce(ops.ReduceMean, b.mul(x, x), axes, keepdims=True), epsilon))
    )


@keras_layer("RMSNormalization")
def rms_normalization(layer: Layer, x: Value) -> Value:
    b, wide = layer.b, _widened(layer, x)
    axes = listed_axes(layer.config.get("axis", -1), x.rank)
    scale = b.cast(layer.weight("scale", [x.shape[axis] for axis in axes]), wide.dtype)
    y = b.div(wide, _root_mean_square(b, wide, axes, layer.config["epsilon"]))
    # Keras broadcasts the scale from the right, whichever axes it belongs to.
    return _narrowed(layer, b.mul(y, scale))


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
    return _narrowed(layer, b.move_axis(result, -1, axis) if axis != 1 else result)


def _as_sequence(b: Builder, x: Value, channels_lead: bool) -> Value:
    if channels_lead:
        return b.reshape(x, (*x.shape[:2], dims.product(x.shape[2:])))
    return b.reshape(x, (x.shape[0], dims.product(x.shape[1:-1]), x.shape[-1]))


@keras_layer("UnitNormalization", supports_masking=True)
def unit_normalization(layer: Layer, x: Value) -> Value:
    axes = listed_axes(layer.config.get("axis", -1), x.rank)
    return unit_vectors(layer.b, as_float(layer, x), axes, 1e-24 if layer.version >= 3 else 1e-12)
