"""Functions of images, which come one at a time or as a batch."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.functions.arguments import (
    Floats,
    Ints,
    Reals,
    Size,
    Sizes,
    piece_count,
)
from irgraph.frontends.keras.functions.nn import convolve, convolve_each_channel, is_channels_first
from irgraph.frontends.keras.functions.reductions import greatest, least
from irgraph.frontends.keras.functions.table import as_layer, define
from irgraph.frontends.tensorflow.convert.converters import convert_node
from irgraph.frontends.tensorflow.model.nodes import TFNode
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import Array, DType
from irgraph.ops.resize import ResizeMode
from irgraph.transform.builder import Builder

_LAST = "channels_last"
_RESIZE_MODES: dict[str, ResizeMode] = {
    "bilinear": "linear",
    "bicubic": "cubic",
    "mitchellcubic": "mitchell",
    **{mode: mode for mode in ("nearest", "area", "lanczos3", "lanczos5", "gaussian")},
}


def _on_batch(
    b: Builder, images: Value, data_format: str, apply: Callable[[Value], Value]
) -> Value:
    """Apply a function of NHWC batches to images in any of the four forms."""
    if images.rank not in (3, 4):
        raise ValueError(f"{images.type} is neither an image nor a batch of them")
    channels = 1 if is_channels_first(data_format) else 3
    batch = images if images.rank == 4 else b.expand_dims(images, 0)
    result = b.move_axis(apply(b.move_axis(batch, channels, 3)), 3, channels)
    return result if images.rank == 4 else b.squeeze(result, [0])


@define("tf.image.resize")
def _resize_as_tensorflow(
    b: Builder,
    images: Value,
    size: Sizes,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Value:
    if preserve_aspect_ratio:
        raise UnsupportedError("resizing with preserve_aspect_ratio is not supported")
    mode = _RESIZE_MODES[method]
    widens = antialias and mode not in ("nearest", "area")

    def resize(x: Value) -> Value:
        x = x if mode == "nearest" else b.cast(x, DType.F32)
        return b.emit(ops.Resize(x, layout="NHWC", sizes=size, mode=mode, antialias=widens))

    return _on_batch(b, images, _LAST, resize)


@define("ops.image.resize")
def _resize(
    layer: Layer,
    images: Value,
    size: Sizes,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: str = _LAST,
) -> Value:
    def resize(x: Value) -> Value:
        keeps_shape = crop_to_aspect_ratio or pad_to_aspect_ratio
        if not keeps_shape and layer.dialect.backend != "torch":
            return _resize_as_tensorflow(layer.b, x, size, interpolation, False, antialias)
        height, width = size
        return as_layer(
            layer,
            "Resizing",
            x if interpolation == "nearest" else layer.b.cast(x, DType.F32),
            height=height,
            width=width,
            interpolation=interpolation,
            antialias=antialias,
            crop_to_aspect_ratio=crop_to_aspect_ratio,
            pad_to_aspect_ratio=pad_to_aspect_ratio,
            fill_mode=fill_mode,
            fill_value=fill_value,
        )

    return _on_batch(layer.b, images, data_format, resize)


def _define_old_resize(name: str, op: str) -> None:
    @define(f"tf.image.{name} tf.compat.v1.image.{name}")
    def resize(
        b: Builder,
        images: Value,
        size: Sizes,
        align_corners: bool = False,
        half_pixel_centers: bool = False,
    ) -> object:
        attributes = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
        return convert_node(TFNode(name, op, (), attributes), [images, b.sizes(size)], b)[0]


_define_old_resize("resize_bilinear", "ResizeBilinear")
_define_old_resize("resize_bicubic", "ResizeBicubic")
_define_old_resize("resize_nearest_neighbor", "ResizeNearestNeighbor")


@define("K.resize_images")
def _enlarge(
    layer: Layer,
    x: Floats,
    height_factor: int,
    width_factor: int,
    data_format: str,
    interpolation: str = "nearest",
) -> Value:
    options = {"data_format": data_format, "interpolation": interpolation}
    return as_layer(layer, "UpSampling2D", x, size=(height_factor, width_factor), **options)


@define("ops.image.rgb_to_grayscale tf.image.rgb_to_grayscale")
def _to_grey(b: Builder, images: Value, data_format: str = _LAST) -> Value:
    axis = -3 if is_channels_first(data_format) else -1
    if not images.dtype.is_float:
        raise UnsupportedError("grey from integer images is not supported; cast them first")
    if images.shape[axis] == 1:
        return images
    shares = b.along(b.constant([0.2989, 0.587, 0.114], images.dtype), axis, images.rank)
    return b.reduce(ops.ReduceSum, b.mul(images, shares), [axis], keepdims=True)


@define("tf.image.grayscale_to_rgb")
def _to_rgb(b: Builder, images: Value) -> Value:
    return b.concat([images] * 3, -1)


@define("ops.image.rgb_to_hsv tf.image.rgb_to_hsv")
def _rgb_to_hsv(b: Builder, images: Floats, data_format: str = _LAST) -> Value:
    axis = -3 if is_channels_first(data_format) else -1
    red, green, blue = b.split(images, axis, 3)
    value = greatest(b, images, (axis,), True)
    spread = b.sub(value, least(b, images, (axis,), True))

    def turn(ahead: Value, behind: Value, start: float) -> Value:
        return b.add(b.div(b.sub(ahead, behind), b.mul(spread, 6)), start)

    hue = b.where(b.equal(green, value), turn(blue, red, 1 / 3), turn(red, green, 2 / 3))
    hue = b.where(b.less(0, spread), b.where(b.equal(red, value), turn(green, blue, 0), hue), 0)
    hue = b.where(b.less(hue, 0), b.add(hue, 1), hue)
    return b.concat([hue, b.where(b.less(0, value), b.div(spread, value), 0), value], axis)


@define("ops.image.hsv_to_rgb tf.image.hsv_to_rgb")
def _hsv_to_rgb(b: Builder, images: Floats, data_format: str = _LAST) -> Value:
    axis = -3 if is_channels_first(data_format) else -1
    hue, saturation, value = b.split(images, axis, 3)
    centres, slopes, heights = (
        b.along(b.constant(row, images.dtype), axis, images.rank)
        for row in ([3, 2, 4], [1, -1, -1], [-1, 2, 2])
    )
    ramps = b.add(b.mul(b.emit(ops.Abs(b.sub(b.mul(hue, 6), centres))), slopes), heights)
    pure = b.emit(ops.Clip(ramps, 0.0, 1.0))
    return b.mul(b.add(b.mul(b.sub(pure, 1), saturation), 1), value)


def _margins(before: Dim | None, after: Dim | None, both: Dim | None) -> tuple[Dim, Dim]:
    """The two margins of an axis, where one may be left to follow from their sum."""
    if before is not None and after is not None:
        return before, after
    if both is not None and before is not None:
        return before, both - before
    if both is not None and after is not None:
        return both - after, after
    raise ValueError("each axis needs two of its margins and its target size")


@define("ops.image.pad_images")
def _pad_images(
    b: Builder,
    images: Value,
    top_padding: Size | None = None,
    left_padding: Size | None = None,
    bottom_padding: Size | None = None,
    right_padding: Size | None = None,
    target_height: Size | None = None,
    target_width: Size | None = None,
    data_format: str = _LAST,
) -> Value:
    def pad(x: Value) -> Value:
        rows = _margins(top_padding, bottom_padding, target_height and target_height - x.shape[1])
        columns = _margins(left_padding, right_padding, target_width and target_width - x.shape[2])
        return b.pad(x, {1: rows, 2: columns})

    return _on_batch(b, images, data_format, pad)


@define("ops.image.crop_images")
def _crop_images(
    b: Builder,
    images: Value,
    top_cropping: Size | None = None,
    left_cropping: Size | None = None,
    bottom_cropping: Size | None = None,
    right_cropping: Size | None = None,
    target_height: Size | None = None,
    target_width: Size | None = None,
    data_format: str = _LAST,
) -> Value:
    def crop(x: Value) -> Value:
        for axis, before, after, target in (
            (1, top_cropping, bottom_cropping, target_height),
            (2, left_cropping, right_cropping, target_width),
        ):
            start, end = _margins(before, after, target and x.shape[axis] - target)
            x = b.narrow(x, axis, start, x.shape[axis] - start - end)
        return x

    return _on_batch(b, images, data_format, crop)


@define("ops.image.extract_patches")
def _extract_patches(
    layer: Layer,
    images: Floats,
    size: Ints,
    strides: Ints | None = None,
    dilation_rate: Ints = (1,),
    padding: str = "valid",
    data_format: str = _LAST,
) -> Value:
    """A convolution whose kernel copies each cell of a patch to a channel of its own."""
    b, (height, width) = layer.b, size * 2 if len(size) == 1 else size

    def extract(x: Value) -> Value:
        cells = piece_count(height * width * x.shape[3])
        kernel = b.constant(np.eye(cells, dtype=x.dtype.numpy).reshape(height, width, -1, cells))
        return convolve(layer, x, kernel, strides or size, padding, _LAST, dilation_rate)

    return _on_batch(b, images, data_format, extract)


def _filtered(layer: Layer, x: Value, filters: Array, padding: str) -> Value:
    """Each channel through each of the (height, width, count) filters."""
    height, width, count = filters.shape
    kernel = layer.b.constant(filters[:, :, None], x.dtype)
    kernel = layer.b.broadcast_to(kernel, (height, width, x.shape[3], count))
    return convolve_each_channel(layer, x, kernel, padding=padding)


@define("ops.image.gaussian_blur")
def _gaussian_blur(
    layer: Layer,
    images: Floats,
    kernel_size: Ints = (3, 3),
    sigma: Reals = (1, 1),
    data_format: str = _LAST,
) -> Value:
    def bell(size: int, width: float) -> Array:
        curve: Array = np.exp(-0.5 * ((np.arange(piece_count(size)) - (size - 1) / 2) / width) ** 2)
        return np.asarray(curve / curve.sum())

    filters = np.outer(*map(bell, kernel_size, sigma))[:, :, None]
    return _on_batch(layer.b, images, data_format, lambda x: _filtered(layer, x, filters, "same"))


@define("ops.image.sobel_edges tf.image.sobel_edges(image)")
def _sobel_edges(layer: Layer, images: Floats, data_format: str = _LAST) -> Value:
    b, down = layer.b, np.outer([-1, 0, 1], [1, 2, 1])

    def edges(x: Value) -> Value:
        padded = b.pad(x, {1: (1, 1), 2: (1, 1)}, "reflect")
        both = _filtered(layer, padded, np.stack([down, down.T], -1), "valid")
        return b.reshape(both, (*x.shape, 2))

    return _on_batch(b, images, data_format, edges)
