"""Conversions between colour spaces."""

from __future__ import annotations

from irgraph import ops
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder


@tf_op("RGBToHSV")
def rgb_to_hsv(op: TFOp, b: Builder, images: Value) -> Value:
    red, green, blue = b.split(images, -1, 3)
    value = b.maximum(red, b.maximum(green, blue))
    chroma = b.sub(value, b.minimum(red, b.minimum(green, blue)))

    def sector(centre: int, rising: Value, falling: Value) -> Value:
        return b.div(b.add(b.div(b.sub(rising, falling), chroma), centre), 6)

    hue = b.where(b.equal(green, value), sector(2, blue, red), sector(4, red, green))
    hue = b.where(b.less(0, chroma), b.where(b.equal(red, value), sector(0, green, blue), hue), 0)
    hue = b.where(b.less(hue, 0), b.add(hue, 1), hue)
    return b.concat([hue, b.where(b.less(0, value), b.div(chroma, value), 0), value], -1)


@tf_op("HSVToRGB")
def hsv_to_rgb(op: TFOp, b: Builder, images: Value) -> Value:
    hue, saturation, value = b.split(images, -1, 3)
    centres, signs, offsets = (
        b.constant(v, images.dtype) for v in ([3, 2, 4], [1, -1, -1], [-1, 2, 2])
    )
    distances = b.emit(ops.Abs(b.sub(b.mul(hue, 6), centres)))
    pure = b.emit(ops.Clip(b.add(b.mul(distances, signs), offsets), 0.0, 1.0))
    return b.mul(b.add(b.mul(b.sub(pure, 1), saturation), 1), value)
