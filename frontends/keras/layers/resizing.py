"""Layers that change the size of an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError, warn
from irgraph.formulas import images
from irgraph.formulas.images import RESIZE_METHODS
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.layers.common import (
    as_float,
    for_ranks,
    in_compute_type,
    layout_of,
    require_inference,
)
from irgraph.frontends.keras.model import releases
from irgraph.ir import dims
from irgraph.ir.axes import spatial_axes
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType


def resample(
    layer: Layer, x: Value, layout: str, sizes: Sequence[Dim], method: str, antialias: bool = False
) -> Value:
    """As the backend that wrote the model does it. Only "nearest" keeps every type of x."""
    b, mode, dialect = layer.b, RESIZE_METHODS[method], layer.dialect
    if dialect.backend == "theano" and mode != "nearest":
        raise UnsupportedError("Theano's interpolation is not supported")
    op = ops.Resize(b.cast(x, DType.F32), layout=layout, sizes=tuple(sizes), mode=mode)
    if mode == "cubic" and not antialias and dialect.major >= 3 and not dialect.backend:
        warn(
            f"{layer.origin}: the file does not name its backend, and bicubic resizing differs "
            "between them; it is read as TensorFlow's. From JAX or PyTorch, compile the live model"
        )
    if mode == "cubic" and not antialias and dialect.backend not in ("", "tensorflow"):
        y = b.emit(replace(op, cubic_a=-0.75, clamp=True) if dialect.backend == "torch" else op)
    elif mode == "linear" and not dialect.has(releases.HALF_PIXELS):
        y = b.emit(replace(op, coordinates="asymmetric", clamp=True))
    else:
        y = images.resize(b, x, sizes, mode, antialias=antialias, layout=layout)
    return b.cast(y, x.dtype) if x.dtype is DType.F64 else y


@keras_layer(*for_ranks("UpSampling{}D"))
def up_sampling(layer: Layer, x: Value) -> Value:
    layout, factors = layout_of(layer, x), layer.config.ints("size", x.rank - 2)
    sizes = [size * factor for size, factor in zip(_image_size(x, layout), factors, strict=True)]
    method = layer.config.choice("interpolation", *RESIZE_METHODS)
    if layer.version >= 3:
        is_delicate = method != "nearest" and layer.channels_first
        if is_delicate and not layer.dialect.has(releases.FIRST_UPSAMPLING):
            raise UnsupportedError("before Keras 3.2 it mixed up the sizes; use channels_last")
        return resize(layer, x, layout, sizes, method, False, False, None)
    return resample(layer, x, layout, sizes, method)


def _target(layer: Layer) -> tuple[int, int]:
    return int(layer.config["height"]), int(layer.config["width"])


def _image_size(x: Value, layout: str) -> list[Dim]:
    return [x.shape[axis] for axis in spatial_axes(layout)]


def _proportional_size(x: Value, layout: str, target: Sequence[Dim]) -> list[Dim]:
    """The height that the target's proportions give for x's width, and the width for its height."""
    (height, width), (rows, columns) = _image_size(x, layout), target
    return [width * rows // columns, height * columns // rows]


def _proportional_crop(x: Value, layout: str, target: Sequence[Dim]) -> list[Dim]:
    pairs = zip(_image_size(x, layout), _proportional_size(x, layout, target), strict=True)
    return [dims.maximum(dims.minimum(*pair), 1) for pair in pairs]


def _centre(layer: Layer, x: Value, layout: str, sizes: Sequence[Dim]) -> Value:
    for axis, size in zip(spatial_axes(layout), sizes, strict=True):
        x = layer.b.narrow(x, axis, (x.shape[axis] - size) // 2, size)
    return x


def resize(
    layer: Layer,
    x: Value,
    layout: str,
    size: Sequence[Dim],
    interpolation: str,
    antialias: bool,
    crop_to_aspect_ratio: bool,
    fill: float | None,
) -> Value:
    """`keras.ops.image.resize`, which keeps the type of x. With a fill, it pads to proportions."""
    b = layer.b
    if crop_to_aspect_ratio:
        x = _centre(layer, x, layout, _proportional_crop(x, layout, size))
    if fill is not None:
        wanted = zip(spatial_axes(layout), _proportional_size(x, layout, size), strict=True)
        margins = {axis: dims.maximum(cells - x.shape[axis], 0) // 2 for axis, cells in wanted}
        x = b.pad(x, {axis: (margin, margin) for axis, margin in margins.items()}, value=fill)
    y, dtype = resample(layer, x, layout, size, interpolation, antialias), x.dtype
    if (
        dtype.is_integer
        and y.dtype.is_float
        and layer.dialect.has(releases.ROUNDED_RESIZE, layer.path)
    ):
        limits = np.iinfo(dtype.numpy)
        y = b.emit(ops.Clip(b.emit(ops.Round(y)), float(limits.min), float(limits.max)))
    return b.cast(y, dtype)


@keras_layer("Resizing", ignore=["bounding_box_format"])
def resizing(layer: Layer, x: Value) -> Value:
    config, x = layer.config, as_float(layer, x) if layer.version < 3 else x
    config.choice("fill_mode", "constant")
    method = config.choice("interpolation", *RESIZE_METHODS), bool(config.get("antialias"))
    crops, pads = (bool(config.get(f"{way}_to_aspect_ratio")) for way in ("crop", "pad"))
    fill, layout = float(config.get("fill_value", 0)), layout_of(layer, x)
    return resize(layer, x, layout, _target(layer), *method, crops, fill if pads else None)


def _fitted(layer: Layer, x: Value, crop: Sequence[Dim]) -> Value:
    layout = layout_of(layer, x)
    resized = resample(layer, _centre(layer, x, layout, crop), layout, _target(layer), "bilinear")
    return layer.b.cast(resized, x.dtype)


@keras_layer("CenterCrop", ignore=["bounding_box_format"])
def center_crop(layer: Layer, x: Value) -> Value:
    """Keras enlarges an image that is too small."""
    x, layout, target = as_float(layer, x), layout_of(layer, x), _target(layer)
    margins = (size - wanted for size, wanted in zip(_image_size(x, layout), target, strict=True))
    fits = dims.minimum(dims.maximum(dims.minimum(*margins) + 1, 0), 1)
    if fits == 1:
        return _centre(layer, x, layout, target)
    # With free sizes, `fits` is 0 or 1 at run time. Resizing a crop that fits changes nothing.
    crops = zip(target, _proportional_crop(x, layout, target), strict=True)
    return _fitted(layer, x, [fits * large + (1 - fits) * small for large, small in crops])


@keras_layer("RandomCrop", autocast=False, ignore=["bounding_box_format", "rng_type"])
def random_crop(layer: Layer, x: Value) -> Value:
    require_inference(layer)
    if layer.dialect.has(releases.NO_RANDOM_CROP, layer.path):
        layer.config.ignore("height", "width", "data_format")
        return x
    x = in_compute_type(layer, as_float(layer, x))
    layout, target = layout_of(layer, x), _target(layer)
    if _image_size(x, layout) == list(target):
        return x
    if layer.version >= 3:
        raise UnsupportedError(
            "before Keras 3.8 it cropped off centre at inference; use CenterCrop"
        )
    return _fitted(layer, x, _proportional_crop(x, layout, target))
