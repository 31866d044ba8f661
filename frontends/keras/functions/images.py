"""Functions of images, which come one at a time or as a batch."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError, shown
from irgraph.formulas import images as formulas, windows
from irgraph.formulas.images import RESIZE_METHODS
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.functions.arguments import (
    Floats,
    Ints,
    Numbers,
    Reals,
    Size,
    Sizes,
    piece_count,
)
from irgraph.frontends.keras.functions.nn import is_channels_first, sweep_over
from irgraph.frontends.keras.functions.table import define
from irgraph.frontends.keras.layers import resizing
from irgraph.frontends.keras.model import releases
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import Array
from irgraph.ops.resize import ResizeMode
from irgraph.transform.builder import Builder

_LAST = "channels_last"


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
    options = size, RESIZE_METHODS[method]
    return _on_batch(
        b, images, _LAST, lambda x: formulas.resize(b, x, *options, antialias=antialias)
    )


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
    if fill_mode != "constant":
        raise UnsupportedError(f"fill_mode={shown(fill_mode)} is not supported")
    fill = fill_value if pad_to_aspect_ratio else None
    options = "NHWC", size, interpolation, antialias, crop_to_aspect_ratio, fill
    return _on_batch(layer.b, images, data_format, lambda x: resizing.resize(layer, x, *options))


def _define_old_resize(name: str, mode: ResizeMode) -> None:
    @define(f"tf.image.{name} tf.compat.v1.image.{name}")
    def resize(
        b: Builder,
        images: Value,
        size: Sizes,
        align_corners: bool = False,
        half_pixel_centers: bool = False,
    ) -> Value:
        coordinates = formulas.coordinates_of(align_corners, half_pixel_centers)
        return formulas.resize(b, images, size, mode, coordinates)


_define_old_resize("resize_bilinear", "linear")
_define_old_resize("resize_bicubic", "cubic")
_define_old_resize("resize_nearest_neighbor", "nearest")


@define("K.resize_images")
def _enlarge(
    layer: Layer,
    x: Floats,
    height_factor: int,
    width_factor: int,
    data_format: str,
    interpolation: str = "nearest",
) -> Value:
    layout = sweep_over(x, order=data_format).layout
    sizes = x.shape[layout.index("H")] * height_factor, x.shape[layout.index("W")] * width_factor
    return resizing.resample(layer, x, layout, sizes, interpolation)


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
    return formulas.rgb_to_hsv(b, images, -3 if is_channels_first(data_format) else -1)


@define("ops.image.hsv_to_rgb tf.image.hsv_to_rgb")
def _hsv_to_rgb(b: Builder, images: Floats, data_format: str = _LAST) -> Value:
    return formulas.hsv_to_rgb(b, images, -3 if is_channels_first(data_format) else -1)


def _margins(before: Dim | None, after: Dim | None, both: Dim | None) -> tuple[Dim, Dim]:
    """The two margins of an axis, where one may be left to follow from their sum."""
    if before is not None and after is not None:
        return before, after
    if both is not None and before is not None:
        return before, both - before
    if both is not None and after is not None:
        return both - after, after
    raise ValueError("each axis needs two of its margins and its target size")


def _define_margins(name: str, word: str, sign: int) -> None:
    """Padding adds its margins, and cropping takes them away."""

    @define(f"ops.image.{name}(images, top_{word}, left_{word}, bottom_{word}, right_{word})")
    def change(
        b: Builder,
        images: Value,
        top: Size | None = None,
        left: Size | None = None,
        bottom: Size | None = None,
        right: Size | None = None,
        target_height: Size | None = None,
        target_width: Size | None = None,
        data_format: str = _LAST,
    ) -> Value:
        def apply(x: Value) -> Value:
            for axis, *ends, target in (
                (1, top, bottom, target_height),
                (2, left, right, target_width),
            ):
                size = x.shape[axis]
                start, end = _margins(ends[0], ends[1], target and sign * (target - size))
                if sign > 0:
                    x = b.pad(x, {axis: (start, end)})
                else:
                    x = b.narrow(x, axis, start, size - start - end)
            return x

        return _on_batch(b, images, data_format, apply)


_define_margins("pad_images", "padding", 1)
_define_margins("crop_images", "cropping", -1)


@define("ops.image.extract_patches")
def _extract_patches(
    b: Builder,
    images: Numbers,
    size: Ints,
    strides: Ints | None = None,
    dilation_rate: Ints = (1,),
    padding: str = "valid",
    data_format: str = _LAST,
) -> Value:
    def extract(x: Value) -> Value:
        sweep = sweep_over(x, strides or size, padding, _LAST, dilation_rate)
        return windows.patches(b, x, size * 2 if len(size) == 1 else size, sweep)

    return _on_batch(b, images, data_format, extract)


def _filtered(b: Builder, x: Value, filters: Array, padding: str) -> Value:
    """Each channel through each of the (height, width, count) filters."""
    height, width, count = filters.shape
    kernel = b.constant(filters[:, :, None], x.dtype)
    kernel = b.broadcast_to(kernel, (height, width, x.shape[3], count))
    return windows.convolve_each_channel(b, x, kernel, sweep_over(x, padding=padding))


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

    b, cells = layer.b, np.outer(*map(bell, kernel_size, sigma))
    is_round = np.array_equal(cells, cells.T)
    if not is_round and not layer.dialect.has(releases.ROWS_FIRST_BLUR, layer.path):
        cells = cells.T.reshape(cells.shape)
    filters = cells[:, :, None]
    return _on_batch(b, images, data_format, lambda x: _filtered(b, x, filters, "same"))


@define("ops.image.sobel_edges tf.image.sobel_edges(image)")
def _sobel_edges(b: Builder, images: Floats, data_format: str = _LAST) -> Value:
    down = np.outer([-1, 0, 1], [1, 2, 1])

    def edges(x: Value) -> Value:
        padded = b.pad(x, {1: (1, 1), 2: (1, 1)}, "reflect")
        return b.reshape(_filtered(b, padded, np.stack([down, down.T], -1), "valid"), (*x.shape, 2))

    return _on_batch(b, images, data_format, edges)
