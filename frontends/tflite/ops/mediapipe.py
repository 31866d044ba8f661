"""MediaPipe's custom operators. The options of its layers are C structs of int32."""

from __future__ import annotations

import math

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas import images, windows
from irgraph.formulas.windows import Sweep
from irgraph.frontends.tflite.convert.converters import converts
from irgraph.frontends.tflite.convert.operation import LiteOp
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.windows import Padding, Window
from irgraph.transform.builder import Builder

_PADDINGS: dict[int, Padding] = {1: "same", 2: "valid"}


def _options(op: LiteOp, count: int) -> tuple[Sweep, list[int]]:
    """The padding and the two strides, and the fields after them."""
    padding, width, height, *rest = np.frombuffer(op.operator.custom_options, "<i4", count).tolist()
    return Sweep("NHWC", (height, width), pads=_PADDINGS[padding]), rest


@converts("Convolution2DTransposeBias")
def transposed_conv(op: LiteOp, b: Builder, x: Value, filter: Value, bias: Value) -> Value:
    sweep, _ = _options(op, 3)
    kernel, sizes = b.reorder(filter, "OHWI", "HWOI"), []
    for size, window in zip(x.shape[1:3], sweep.windows(kernel.shape), strict=True):
        # MediaPipe takes off what a convolution of the input, not of the output, would pad.
        cut = sum(window.same_pads(size)) if sweep.pads == "same" else 0
        sizes.append((size - 1) * window.stride + window.span - cut)
    return windows.convolve_transposed(b, x, kernel, sweep, sizes, bias)


@converts("MaxPoolingWithArgmax2D")
def pool_with_positions(op: LiteOp, b: Builder, x: Value) -> list[Value]:
    """A position counts the cells of its window. It is a float, raised a little to be cast back."""
    sweep, (width, height, activation) = _options(op, 6)
    _require_plain(op, not activation)
    cells = b.stack(list(windows.taps(b, x, (height, width), sweep, -math.inf)), -1)
    positions = b.cast(b.squeeze(b.emit(ops.ArgMax(cells, 4)), [4]), DType.F32)
    return [windows.pool(b, ops.MaxPool, x, (height, width), sweep), b.add(positions, 0.1)]


@converts("MaxUnpooling2D")
def unpool(op: LiteOp, b: Builder, x: Value, positions: Value) -> Value:
    sweep, (width, height) = _options(op, 5)
    _require_plain(op, sweep.windows((height, width)) == [Window(n, n) for n in (height, width)])
    count, rows, columns, channels = x.shape
    spread = (count, rows, 1, columns, 1, channels)
    cells = b.reshape(b.cast(b.emit(ops.Range(height * width)), DType.F32), (height, 1, width, 1))
    chosen = b.equal(b.reshape(b.emit(ops.Floor(positions)), spread), cells)
    tiles = b.where(chosen, b.reshape(x, spread), 0)
    return b.reshape(tiles, (count, rows * height, columns * width, channels))


@converts("Landmarks2TransformMatrix")
def frame_around(op: LiteOp, b: Builder, landmarks: Value) -> Value:
    """The matrix from the pixels of a crop to those of the image.

    The crop is turned along two landmarks, and is a multiple of the tightest box around a subset.
    """
    _require_one(landmarks, 3)
    ends = [int(op.setting(f"{side}_rotation_idx")) for side in ("left", "right")]
    subset = [each.AsInt for each in op.flexbuffer().AsMap["subset_idxs"].AsTypedVector]
    points = b.narrow(b.reshape(landmarks, (-1, 3)), 1, 0, 2)
    count = points.shape[0]
    if not (subset and isinstance(count, int) and all(0 <= at < count for at in ends + subset)):
        raise ModelError("it names landmarks that it is not given")
    dx, dy = b.split(b.sub(b.index(points, 0, ends[1]), b.index(points, 0, ends[0])), 0, 2)
    angle = b.sub(b.binary(ops.Atan2, dy, dx), op.setting("target_rotation_radians", 0))
    cos, sin = b.emit(ops.Cos(angle)), b.emit(ops.Sin(angle))
    turn = b.reshape(b.concat([cos, b.mul(sin, -1), sin, cos], 0), (2, 2))
    upright = b.emit(ops.MatMul(b.emit(ops.Gather(points, b.constant(subset, DType.I64))), turn))
    low, high = (b.reduce(kind, upright, [0]) for kind in (ops.ReduceMin, ops.ReduceMax))
    margins, sizes = (
        b.constant(list(map(op.setting, names)), DType.F32)
        for names in (("scale_x", "scale_y"), ("output_width", "output_height"))
    )
    extent = b.mul(b.sub(high, low), margins)
    corner = b.mul(b.sub(b.add(low, high), extent), 0.5)
    shift = b.emit(ops.MatMul(turn, b.expand_dims(corner, 1)))
    top = b.concat([b.mul(turn, b.div(extent, sizes)), b.full((2, 1), 0), shift], 1)
    return b.expand_dims(b.concat([top, b.constant(np.eye(4)[2:], DType.F32)], 0), 0)


@converts("TransformLandmarks")
def transform_landmarks(op: LiteOp, b: Builder, landmarks: Value, matrix: Value) -> Value:
    """A third coordinate stays as it is."""
    _require_one(landmarks, 3)
    if landmarks.shape[2] not in (2, 3):
        raise ModelError("a landmark has 2 or 3 coordinates")
    moved = _transformed(b, b.narrow(landmarks, 2, 0, 2), matrix)
    return moved if landmarks.shape[2] == 2 else b.concat([moved, b.slice(landmarks, 2, 2)], 2)


@converts("TransformTensorBilinear")
def crop(op: LiteOp, b: Builder, image: Value, matrix: Value) -> Value:
    _require_one(image, 4)
    sizes = int(op.setting("output_height")), int(op.setting("output_width"))
    if sizes != op.operator.outputs[0].shape[1:3]:
        raise ModelError("its output does not have the size that its options give")
    ys, xs = (b.add(b.cast(b.emit(ops.Range(size)), DType.F32), 0.5) for size in sizes)
    centres = b.stack([b.broadcast_to(each, (1, *sizes)) for each in (xs, b.expand_dims(ys, 1))], 3)
    places = b.sub(_transformed(b, centres, matrix), 0.5)
    return images.sample(b, image, b.constant(0), b.index(places, 3, 1), b.index(places, 3, 0))


def _transformed(b: Builder, points: Value, matrix: Value) -> Value:
    """Pairs of x and y, after a 4 by 4 matrix."""
    columns = b.move_axis(b.narrow(b.reshape(matrix, (4, 4)), 0, 0, 2), 0, 1)
    return b.emit(ops.Dense(points, b.narrow(columns, 0, 0, 2), b.index(columns, 0, 3)))


def _require_one(x: Value, rank: int) -> None:
    if x.rank != rank or x.shape[0] != 1:
        raise UnsupportedError("only its version 2 is supported, with a batch of 1")


def _require_plain(op: LiteOp, is_plain: bool) -> None:
    # TensorFlow Addons has operators of these names too, with integer positions in the image.
    tensors = (*op.operator.inputs, *op.operator.outputs)
    if not is_plain or not all(tensor and tensor.dtype.is_float for tensor in tensors):
        raise UnsupportedError(
            "only MediaPipe's form is supported: float positions, no activation, and for "
            "unpooling a stride that equals the window"
        )
