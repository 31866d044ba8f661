"""Matrix products, convolutions, pools, normalisations and resizing."""

from __future__ import annotations

from irgraph import ops
from irgraph.errors import ModelError
from irgraph.formulas import images, linear, statistics, windows
from irgraph.formulas.windows import Sweep
from irgraph.frontends.tflite.convert.converters import Levels, converts
from irgraph.frontends.tflite.convert.operation import LiteOp
from irgraph.ir.graph import Value
from irgraph.ops.windows import Padding
from irgraph.transform.builder import Builder

_PADDINGS: tuple[Padding, ...] = ("same", "valid")


def _sweep(op: LiteOp) -> Sweep:
    options = vars(op.options)
    axes = "dhw" if "stride_d" in options else "hw"
    strides = [options[f"stride_{axis}"] for axis in axes]
    dilations = [options.get(f"dilation_{axis}", 1) for axis in axes]
    if min(*strides, *dilations) < 1:
        raise ModelError("strides and dilations must be positive")
    return Sweep(f"N{axes.upper()}C", strides, dilations, op.choice("padding", _PADDINGS))


def _vector(b: Builder, bias: Value | None) -> Value | None:
    return bias and b.reshape(bias, [bias.type.size])


@converts("FULLY_CONNECTED", layer=(0, 1, 2))
def dense(op: LiteOp, b: Builder, x: Value, weights: Value, bias: Value | None = None) -> Value:
    op.choice("weights_format", ["not shuffled"])
    keeps = op.options.keep_num_dims
    rows = x if keeps and x.rank > 1 else b.reshape(x, [-1, weights.shape[-1]])
    grid = op.operator.inputs[1] and op.operator.inputs[1].grid
    rows = op.factor(b, rows, symmetric=not (grid and grid.block))
    y = op.activated(b.emit(ops.Dense(rows, weights, _vector(b, bias), "OI")))
    return b.squeeze(y, [0]) if keeps and x.rank == 1 else y


@converts("BATCH_MATMUL")
def batch_matmul(op: LiteOp, b: Builder, x: Value, y: Value) -> Value:
    rows = b.move_axis(x, -1, -2) if op.options.adj_x else x
    return linear.matmul(b, op.factor(b, rows), y, swap_y=bool(op.options.adj_y))


@converts("CONV_2D", "CONV_3D", layer=(0, 1, 2))
def conv(op: LiteOp, b: Builder, x: Value, filter: Value, bias: Value | None = None) -> Value:
    kernel = b.reorder(filter, "OHWI", "HWIO") if op.type == "CONV_2D" else filter
    # Of the two hybrid kernels, that for a scale for each channel rounds asymmetrically.
    grid = op.operator.inputs[1] and op.operator.inputs[1].grid
    x = op.factor(b, x, 1, symmetric=not grid or grid.scale.min() == grid.scale.max())
    return op.activated(windows.convolve(b, x, kernel, _sweep(op), _vector(b, bias)))


@converts("DEPTHWISE_CONV_2D", layer=(0, 1, 2))
def depthwise(op: LiteOp, b: Builder, x: Value, filter: Value, bias: Value | None = None) -> Value:
    # TFLite goes by the shapes, since some writers give a wrong depth_multiplier.
    groups = x.shape[-1]
    if not isinstance(groups, int):
        groups = int(filter.shape[-1] // op.options.depth_multiplier)
    x, kernel = op.factor(b, x, 1, symmetric=False), b.reorder(filter, "IHWO", "HWIO")
    return op.activated(windows.convolve(b, x, kernel, _sweep(op), _vector(b, bias), groups))


@converts("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", layer=(2, 1, 3))
def transposed_conv(
    op: LiteOp, b: Builder, shape: Value, filter: Value, x: Value, bias: Value | None = None
) -> Value:
    kernel = b.reorder(filter, "OHWI", "HWOI") if op.type == "TRANSPOSE_CONV" else filter
    x, sizes = op.factor(b, x, 1, symmetric=False), op.sizes(shape)[1:-1]
    y = windows.convolve_transposed(b, x, kernel, _sweep(op), sizes, _vector(b, bias))
    return op.activated(y)


@converts("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D", levels=Levels.SHARED)
def pool(op: LiteOp, b: Builder, x: Value) -> Value:
    kernel, sweep = (op.options.height, op.options.width), _sweep(op)
    if op.type == "L2_POOL_2D":
        mean_square = windows.pool(b, ops.AveragePool, b.mul(x, x), kernel, sweep)
        return op.activated(b.emit(ops.Sqrt(mean_square)))
    kind = ops.MaxPool if op.type == "MAX_POOL_2D" else ops.AveragePool
    return op.activated(windows.pool(b, kind, x, kernel, sweep))


@converts("L2_NORMALIZATION")
def l2_normalization(op: LiteOp, b: Builder, x: Value) -> Value:
    op.choice("activation", ["none"])
    return statistics.unit_vectors(b, x, [-1], 1e-12)


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(op: LiteOp, b: Builder, x: Value) -> Value:
    return statistics.local_response_norm(b, x, **vars(op.options))


@converts("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", levels=Levels.SHARED)
def resize(op: LiteOp, b: Builder, x: Value, size: Value) -> Value:
    coordinates = images.coordinates_of(op.options.align_corners, op.options.half_pixel_centers)
    mode = images.RESIZE_METHODS["bilinear" if op.type == "RESIZE_BILINEAR" else "nearest"]
    return images.resize(b, x, op.sizes(size), mode, coordinates)
