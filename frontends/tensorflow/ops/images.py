"""Resizing and cropping of images, and their colours."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas import images as formulas
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.resize import ResizeMode
from irgraph.transform.builder import Builder
from irgraph.transform.sizes import all_sizes

_KERNELS: dict[str, ResizeMode] = {
    "triangle": "linear",
    "keyscubic": "cubic",
    "mitchellcubic": "mitchell",
    "gaussian": "gaussian",
    "lanczos3": "lanczos3",
    "lanczos5": "lanczos5",
}
_MODES: dict[str, ResizeMode] = {
    "ResizeArea": "area",
    "ResizeBicubic": "cubic",
    "ResizeBilinear": "linear",
    "ResizeNearestNeighbor": "nearest",
}


@tf_op("RGBToHSV", "HSVToRGB")
def convert_colours(op: TFOp, b: Builder, images: Value) -> Value:
    return (formulas.rgb_to_hsv if op.type == "RGBToHSV" else formulas.hsv_to_rgb)(b, images)


@tf_op(*_MODES)
def resize(op: TFOp, b: Builder, images: Value, size: Value) -> Value:
    mode, sizes = _MODES[op.type], op.sizes(size)
    corners = op.attribute("align_corners", False)
    if mode == "area" and corners:
        x = b.cast(images, DType.F32)
        return _CornerAlignedArea(x, layout="NHWC", sizes=sizes, mode=mode).decompose(b)
    centres = mode == "area" or op.attribute("half_pixel_centers", False)
    return formulas.resize(b, images, sizes, mode, formulas.coordinates_of(corners, centres))


class _CornerAlignedArea(ops.Resize, abstract=True):
    """Cells are (in - 1) / (out - 1) wide, so the last one reaches past the edge and repeats it."""

    def matrix(self, b: Builder, source: Dim, target: Dim) -> Value:
        single = dims.maximum(2 - target, 0)
        width = b.div(b.sizes(source - 1 + single, DType.F32), target - 1 + single)
        starts = b.mul(b.expand_dims(b.cast(b.emit(ops.Range(target)), DType.F32), 1), width)
        inner_edges = b.cast(b.add(b.emit(ops.Range(source - 1)), 1), DType.F32)
        share_before = b.emit(ops.Clip(b.div(b.sub(inner_edges, starts), width), 0.0, 1.0))
        return b.sub(b.pad(share_before, {1: (0, 1)}, value=1), b.pad(share_before, {1: (1, 0)}))


@tf_op("ScaleAndTranslate")
def scale_and_translate(
    op: TFOp, b: Builder, images: Value, size: Value, scale: Value, translation: Value
) -> Value:
    x, mode = b.cast(images, DType.F32), op.choice("kernel_type", _KERNELS, "lanczos3")
    plain = ops.Resize(x, layout="NHWC", sizes=op.sizes(size), mode=mode)
    if op.constant(translation).any() or not _is_ratio(scale, size, plain):
        raise UnsupportedError(
            "only a plain resize is supported: no translation, and scale = out / in"
        )
    return b.emit(replace(plain, antialias=op.attribute("antialias", True)))


def _is_ratio(scale: Value, size: Value, resize: ops.Resize) -> bool:
    """Whether `scale` is the new size over the old."""
    fixed, sizes = ops.constant_array(scale), (*resize.sizes, *resize.spatial_shape)
    if fixed is not None and all(isinstance(each, int) for each in sizes):
        new, old = np.array(sizes, np.float32).reshape(2, 2)
        return bool(np.allclose(fixed, new / old, rtol=1e-6, atol=0))
    quotient = scale.producer(ops.Div)
    if quotient is None or all_sizes(quotient.y) != list(resize.spatial_shape):
        return False
    cast = quotient.x.producer(ops.Cast)
    return (cast is not None and cast.x is size) or all_sizes(quotient.x) == list(resize.sizes)


@tf_op("CropAndResize")
def crop_and_resize(
    op: TFOp, b: Builder, images: Value, boxes: Value, box_indices: Value, crop_size: Value
) -> Value:
    blends = op.choice("method", {"bilinear": True, "nearest": False}, "bilinear")
    top, left, bottom, right = (b.reshape(v, (v.shape[0], 1, 1)) for v in b.split(boxes, 1, 4))
    crop_height, crop_width = op.sizes(crop_size)
    rows = _samples(b, top, bottom, images.shape[1], (crop_height, 1))
    columns = _samples(b, left, right, images.shape[2], (crop_width,))
    outside = op.attribute("extrapolation_value", 0.0)
    return formulas.sample(b, images, b.along(box_indices, 0, 3), rows, columns, blends, outside)


def _samples(b: Builder, start: Value, end: Value, size: Dim, shape: tuple[Dim, ...]) -> Value:
    """Where a box samples one axis."""
    step = b.div(b.mul(b.sub(end, start), size - 1), dims.maximum(shape[0] - 1, 1))
    numbers = b.reshape(b.cast(b.emit(ops.Range(shape[0])), DType.F32), shape)
    positions = b.add(b.mul(start, size - 1), b.mul(numbers, step))
    if dims.may_equal(shape[0], 1):
        middle = b.mul(b.mul(b.add(start, end), 0.5), size - 1)
        positions = b.where(b.equal(b.sizes(shape[0]), 1), middle, positions)
    return positions
