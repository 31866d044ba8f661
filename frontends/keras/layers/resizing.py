"""Layers that change the size of an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.layers.common import as_float, for_ranks, layout_of, require_inference
from irgraph.ir import dims
from irgraph.ir.axes import spatial_axes
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.resize import ResizeMode, emit_tabulated

_MODES: dict[str, ResizeMode] = {
    "nearest": "nearest",
    "bilinear": "linear",
    "bicubic": "cubic",
    "area": "area",
    "lanczos3": "lanczos3",
    "lanczos5": "lanczos5",
    "gaussian": "gaussian",
    "mitchellcubic": "mitchell",
}
# Before, RandomCrop cropped at inference too.
_CROPS_ONLY_IN_TRAINING_SINCE = (3, 8)


def _resize(
    layer: Layer, x: Value, sizes: Sequence[Dim], interpolation: str, antialias: bool = False
) -> Value:
    """As the backend that wrote the model does it. Only "nearest" keeps the type of x."""
    mode, dialect = _MODES[interpolation], layer.dialect
    widened = x if mode == "nearest" or x.dtype is DType.F64 else layer.b.cast(x, DType.F32)
    antialias = antialias and mode not in ("nearest", "area")
    op = ops.Resize(
        widened, layout=layout_of(layer, x), sizes=tuple(sizes), mode=mode, antialias=antialias
    )
    if mode == "cubic" and not antialias and dialect.backend in ("", "tensorflow"):
        return emit_tabulated(layer.b, op)
    if mode == "cubic" and not antialias and dialect.backend == "torch":
        op = replace(op, cubic_a=-0.75, clamp=True)
    if dialect.backend == "theano" and mode != "nearest":
        raise UnsupportedError("Theano's interpolation is not supported")
    if mode == "linear" and dialect.predates(2, 4) and not dialect.release.endswith("-tf"):
        op = replace(op, coordinates="asymmetric", clamp=True)
    return layer.b.emit(op)


@keras_layer(*for_ranks("UpSampling{}D"))
def up_sampling(layer: Layer, x: Value) -> Value:
    axes, factors = spatial_axes(layout_of(layer, x)), layer.config.ints("size", x.rank - 2)
    sizes = [x.shape[axis] * factor for axis, factor in zip(axes, factors, strict=True)]
    return _resize(layer, x, sizes, layer.config.choice("interpolation", *_MODES))


def _target(layer: Layer) -> tuple[int, int]:
    return int(layer.config["height"]), int(layer.config["width"])


def _image_size(layer: Layer, x: Value) -> list[Dim]:
    return [x.shape[axis] for axis in spatial_axes(layout_of(layer, x))]


def _proportional_size(layer: Layer, x: Value) -> list[Dim]:
    """The height that the target's proportions give for x's width, and the width for its height."""
    (height, width), (rows, columns) = _image_size(layer, x), _target(layer)
    return [width * rows // columns, height * columns // rows]


def _centre(layer: Layer, x: Value, sizes: Sequence[Dim]) -> Value:
    for axis, size in zip(spatial_axes(layout_of(layer, x)), sizes, strict=True):
        x = layer.b.narrow(x, axis, (x.shape[axis] - size) // 2, size)
    return x


def _proportional_crop(layer: Layer, x: Value) -> list[Dim]:
    pairs = zip(_image_size(layer, x), _proportional_size(layer, x), strict=True)
    return [dims.maximum(dims.minimum(*pair), 1) for pair in pairs]


def _padded_to_proportions(layer: Layer, x: Value, fill: float) -> Value:
    pads = {}
    for axis, size in zip(
        spatial_axes(layout_of(layer, x)), _proportional_size(layer, x), strict=True
    ):
        margin = dims.maximum(size - x.shape[axis], 0) // 2
        pads[axis] = margin, margin
    return layer.b.pad(x, pads, value=fill)


@keras_layer("Resizing", ignore=["bounding_box_format"])
def resizing(layer: Layer, x: Value) -> Value:
    b, config = layer.b, layer.config
    config.choice("fill_mode", "constant")
    fill = float(config.get("fill_value", 0))
    x = as_float(layer, x) if layer.version < 3 else x
    if config.get("crop_to_aspect_ratio"):
        x = _centre(layer, x, _proportional_crop(layer, x))
    if config.get("pad_to_aspect_ratio"):
        x = _padded_to_proportions(layer, x, fill)
    interpolation = config.choice("interpolation", *_MODES)
    y = _resize(layer, x, _target(layer), interpolation, bool(config.get("antialias")))
    if x.dtype.is_integer and y.dtype.is_float:
        limits = np.iinfo(x.dtype.numpy)
        y = b.emit(ops.Clip(b.emit(ops.Round(y)), float(limits.min), float(limits.max)))
    return b.cast(y, x.dtype)


def _fitted(layer: Layer, x: Value, crop: Sequence[Dim]) -> Value:
    resized = _resize(layer, _centre(layer, x, crop), _target(layer), "bilinear")
    return layer.b.cast(resized, x.dtype)


@keras_layer("CenterCrop", ignore=["bounding_box_format"])
def center_crop(layer: Layer, x: Value) -> Value:
    """Keras enlarges an image that is too small."""
    x, target = as_float(layer, x), _target(layer)
    margins = (size - wanted for size, wanted in zip(_image_size(layer, x), target, strict=True))
    fits = dims.minimum(dims.maximum(dims.minimum(*margins) + 1, 0), 1)
    if fits == 1:
        return _centre(layer, x, target)
    # With free sizes, `fits` is 0 or 1 at run time. Resizing a crop that fits changes nothing.
    crops = zip(target, _proportional_crop(layer, x), strict=True)
    return _fitted(layer, x, [fits * large + (1 - fits) * small for large, small in crops])


@keras_layer("RandomCrop", ignore=["bounding_box_format", "rng_type"])
def random_crop(layer: Layer, x: Value) -> Value:
    require_inference(layer)
    x = as_float(layer, x)
    unchanged = _image_size(layer, x) == list(_target(layer))
    if unchanged or not layer.dialect.predates(*_CROPS_ONLY_IN_TRAINING_SINCE):
        return x
    if layer.version >= 3:
        raise UnsupportedError(
            "before Keras 3.8 it cropped off centre at inference; use CenterCrop"
        )
    return _fitted(layer, x, _proportional_crop(layer, x))
