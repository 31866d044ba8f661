"""MediaPipe's custom operators. Their options are C structs of int32."""

from __future__ import annotations

import math

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas import windows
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


def _require_plain(op: LiteOp, is_plain: bool) -> None:
    # TensorFlow Addons has operators of these names too, with integer positions in the image.
    tensors = (*op.operator.inputs, *op.operator.outputs)
    if not is_plain or not all(tensor and tensor.dtype.is_float for tensor in tensors):
        raise UnsupportedError(
            "only MediaPipe's form is supported: float positions, no activation, and for "
            "unpooling a stride that equals the window"
        )
