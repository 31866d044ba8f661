"""Resizing, sampling, and conversions between colour spaces."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from irgraph import ops
from irgraph.errors import ModelError
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.resize import Coordinates, ResizeMode, emit_tabulated
from irgraph.transform.builder import Builder

RESIZE_METHODS: dict[str, ResizeMode] = {
    "nearest": "nearest",
    "bilinear": "linear",
    "bicubic": "cubic",
    "mitchellcubic": "mitchell",
    **{mode: mode for mode in ("area", "lanczos3", "lanczos5", "gaussian")},
}


def coordinates_of(align_corners: bool, half_pixel_centers: bool) -> Coordinates:
    if align_corners and half_pixel_centers:
        raise ModelError("align_corners and half_pixel_centers exclude each other")
    if align_corners:
        return "align_corners"
    return "half_pixel" if half_pixel_centers else "asymmetric"


def resize(
    b: Builder,
    x: Value,
    sizes: Sequence[Dim],
    mode: ResizeMode,
    coordinates: Coordinates = "half_pixel",
    antialias: bool = False,
    layout: str = "NHWC",
) -> Value:
    """As `tf.image.resize` does it: "nearest" keeps the type of x, and the others give float32."""
    x = x if mode == "nearest" else b.cast(x, DType.F32)
    op = ops.Resize(x, layout=layout, sizes=tuple(sizes), mode=mode, coordinates=coordinates)
    if antialias and mode not in ("nearest", "area"):
        return b.emit(replace(op, antialias=True))
    if mode == "cubic":
        centred = coordinates == "half_pixel"
        return emit_tabulated(b, op if centred else replace(op, cubic_a=-0.75, clamp=True))
    return b.emit(op)


def sample(
    b: Builder,
    images: Value,
    numbers: Value,
    rows: Value,
    columns: Value,
    blends: bool = True,
    outside: float = 0,
) -> Value:
    """The pixels of NHWC images at fractional positions, which broadcast with the images' numbers.

    They are bilinear blends, or else the nearest. The centres of the corner pixels are the limits.
    """
    count, height, width, channels = images.shape
    pixels = b.reshape(b.cast(images, DType.F32), (count * height * width, channels))
    first_row = b.mul(b.cast(numbers, DType.I64), height)
    held_rows, held_columns = (
        b.minimum(b.maximum(positions, 0), size - 1)
        for positions, size in ((rows, height), (columns, width))
    )

    def interpolate(positions: Value, read: Callable[[Value], Value]) -> Value:
        if not blends:
            return read(b.cast(b.add(positions, 0.5), DType.I64))
        below = b.emit(ops.Floor(positions))
        low, high = (read(b.cast(v, DType.I64)) for v in (below, b.emit(ops.Ceil(positions))))
        return b.add(low, b.mul(b.sub(high, low), b.expand_dims(b.sub(positions, below), -1)))

    def read_row(row: Value) -> Value:
        start = b.mul(b.add(first_row, row), width)
        return interpolate(held_columns, lambda at: b.emit(ops.Gather(pixels, b.add(start, at))))

    inside = b.emit(ops.And(b.equal(held_rows, rows), b.equal(held_columns, columns)))
    return b.where(b.expand_dims(inside, -1), interpolate(held_rows, read_row), outside)


def rgb_to_hsv(b: Builder, images: Value, axis: int = -1) -> Value:
    red, green, blue = b.split(images, axis, 3)
    value = b.maximum(red, b.maximum(green, blue))
    chroma = b.sub(value, b.minimum(red, b.minimum(green, blue)))

    def sector(centre: int, rising: Value, falling: Value) -> Value:
        return b.div(b.add(b.div(b.sub(rising, falling), chroma), centre), 6)

    hue = b.where(b.equal(green, value), sector(2, blue, red), sector(4, red, green))
    hue = b.where(b.less(0, chroma), b.where(b.equal(red, value), sector(0, green, blue), hue), 0)
    hue = b.where(b.less(hue, 0), b.add(hue, 1), hue)
    return b.concat([hue, b.where(b.less(0, value), b.div(chroma, value), 0), value], axis)


def hsv_to_rgb(b: Builder, images: Value, axis: int = -1) -> Value:
    hue, saturation, value = b.split(images, axis, 3)
    centres, slopes, heights = (
        b.along(b.constant(row, images.dtype), axis, images.rank)
        for row in ([3, 2, 4], [1, -1, -1], [-1, 2, 2])
    )
    ramps = b.add(b.mul(b.emit(ops.Abs(b.sub(b.mul(hue, 6), centres))), slopes), heights)
    pure = b.emit(ops.Clip(ramps, 0.0, 1.0))
    return b.mul(b.add(b.mul(b.sub(pure, 1), saturation), 1), value)
