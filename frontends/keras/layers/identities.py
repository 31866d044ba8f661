"""Layers that leave the numbers alone at inference."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irgraph import ops
from irgraph.formulas.arithmetic import not_equal
from irgraph.formulas.statistics import any_true
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.convert.training import dropped_out, lose
from irgraph.frontends.keras.layers.common import (
    as_float,
    for_ranks,
    layout_of,
    require_inference,
)
from irgraph.frontends.keras.model import releases
from irgraph.frontends.keras.model.trees import map_leaves
from irgraph.ir.axes import spatial_axes
from irgraph.ir.graph import Value
from irgraph.ir.types import DType

_NOISES: dict[str, Callable[[Value, float], ops.TrainingNoise]] = {
    kind.__name__: kind for kind in (ops.AlphaDropout, ops.GaussianDropout, ops.GaussianNoise)
}
AUGMENTATIONS = (
    "AugMix",
    "CutMix",
    "Equalization",
    "MixUp",
    "Mosaic",
    "RandAugment",
    "RandomBrightness",
    "RandomColorDegeneration",
    "RandomColorJitter",
    "RandomContrast",
    "RandomElasticTransform",
    "RandomErasing",
    "RandomFlip",
    "RandomGaussianBlur",
    "RandomGrayscale",
    "RandomHeight",
    "RandomHue",
    "RandomInvert",
    "RandomPerspective",
    "RandomPosterization",
    "RandomRotation",
    "RandomSaturation",
    "RandomSharpness",
    "RandomShear",
    "RandomTranslation",
    "RandomWidth",
    "RandomZoom",
    "Solarization",
)


@keras_layer("InputLayer", supports_masking=True, autocast=False)
def nested_input(layer: Layer, x: Any) -> Any:
    """A nested model converts its arguments to the type and rank that it declares."""
    config = layer.spec.config
    layer.config.take_all()
    converts = not config.get("implied") and layer.dialect.has(releases.NESTED_CASTS)
    if not (converts and isinstance(x, Value)):
        return x
    shape = config.get("batch_shape", config.get("batch_input_shape"))
    if shape and len(shape) == x.rank - 1 and x.shape[-1] == 1:
        x = layer.b.squeeze(x, [-1])
    elif shape and len(shape) == x.rank + 1 and shape[-1] == 1:
        x = layer.b.expand_dims(x, -1)
    return layer.b.cast(x, layer.dtype)


@keras_layer("Identity", "Layer")
def identity(layer: Layer, inputs: Any) -> Any:
    def keep(x: Value) -> Value:
        return layer.with_mask(x, layer.mask_of(x) if layer.version >= 3 else None)

    return map_leaves(keep, inputs)


@keras_layer("ActivityRegularization", supports_masking=True, ignore=["l1", "l2"])
def regularization(layer: Layer, x: Value) -> Value:
    lose(layer, "a regularizer")
    return x


@keras_layer("Dropout", *for_ranks("SpatialDropout{}D"), supports_masking=True)
def dropout(layer: Layer, x: Value) -> Value:
    rate, noise_shape = float(layer.config["rate"]), layer.config.get("noise_shape", ())
    if layer.kind == "Dropout":
        first = x.rank - len(noise_shape)
        shared = tuple(axis for axis, size in enumerate(noise_shape, first) if size == 1)
    else:
        shared = spatial_axes(layout_of(layer, x))
    if not rate:
        return x
    require_inference(layer)
    return dropped_out(layer.b, x, rate, shared)


@keras_layer(*_NOISES, supports_masking=True, ignore=["rate", "stddev"])
def noise(layer: Layer, x: Value) -> Value:
    require_inference(layer)
    if 1 in layer.config.get("noise_shape", ()):
        lose(layer, "noise_shape")
    strength = float(layer.config.get("stddev", layer.config.get("rate", 0)))
    return layer.b.emit(_NOISES[layer.kind](x, strength)) if strength and x.dtype.is_float else x


@keras_layer(*AUGMENTATIONS)
def augmentation(layer: Layer, inputs: Any) -> Any:
    require_inference(layer)
    layer.config.take_all()
    lose(layer, "augmentation")
    return as_float(layer, inputs) if isinstance(inputs, Value) else inputs


@keras_layer("Masking")
def masking(layer: Layer, x: Value) -> Value:
    b, blank = layer.b, float(layer.config.get("mask_value", 0))
    comparable = x if x.dtype.is_float or blank.is_integer() else b.cast(x, DType.F32)
    mask = any_true(b, not_equal(b, comparable, blank), [-1])
    return layer.with_mask(b.where(b.expand_dims(mask, -1), x, 0) if blank else x, mask)
