"""Convolution, pooling, products, normalisation and resizing. Images are channels-first."""

from __future__ import annotations

import numpy as np

from irgraph import ops
from irgraph.backends.caffe2.emitter import Emitter, Input
from irgraph.backends.caffe2.net import Argument, Blob
from irgraph.backends.caffe2.table import NUMBERS, emits, emits_matched
from irgraph.backends.common.conditions import (
    USUAL_SLIDING,
    begins_then_ends,
    has_usual_weight,
    is_channels_first,
    repeats_cells,
    slides_as_usual,
    whole_factors,
)
from irgraph.backends.common.lowerings import NEUTRAL_EPSILON
from irgraph.backends.common.sizes import fixed_sizes, may_be_empty
from irgraph.ir.dims import Shape
from irgraph.ir.graph import Value
from irgraph.ir.types import DType

_LEGACY_SAME = 2


def _window_arguments(op: ops.Sliding) -> dict[str, Argument]:
    arguments: dict[str, Argument] = {
        "kernels": [window.kernel for window in op.windows],
        "strides": op.strides,
    }
    if op.pads == "same":
        return arguments | {"legacy_pad": _LEGACY_SAME}
    pads = ((0, 0),) * len(op.strides) if op.pads == "valid" else op.pads
    return arguments | {"pads": begins_then_ends(pads)}


@emits(ops.Conv, when=slides_as_usual, needs=USUAL_SLIDING)
def _conv(op: ops.Conv, e: Emitter) -> Blob:
    arguments = _window_arguments(op)
    if max(op.dilations) > 1:
        arguments["dilations"] = op.dilations
    return e.op("Conv", *op.operands, **arguments, group=op.groups)


def _is_plain_transpose(op: ops.ConvTranspose) -> bool:
    """Caffe2 ignores dilation, and returns stale memory if a stride or more of cells is added."""
    extras = zip(op.borders()[1], op.strides, strict=True)
    plain = max(op.dilations) == 1 and all(extra < stride for extra, stride in extras)
    return plain and op.layout == "NCHW" and has_usual_weight(op)


@emits(ops.ConvTranspose, when=_is_plain_transpose)
def _conv_transpose(op: ops.ConvTranspose, e: Emitter) -> Blob:
    cuts, extras = op.borders()
    geometry = {"kernels": op.kernel, "strides": op.strides, "adjs": extras}
    pads = begins_then_ends(cuts)
    return e.op("ConvTranspose", *op.operands, **geometry, pads=pads, group=op.groups)


@emits(ops.MaxPool, when=slides_as_usual, needs=USUAL_SLIDING)
def _max_pool(op: ops.MaxPool, e: Emitter) -> Blob:
    return e.op("MaxPool", op.x, **_window_arguments(op))


@emits(ops.AveragePool, when=slides_as_usual, needs=USUAL_SLIDING)
def _average_pool(op: ops.AveragePool, e: Emitter) -> Blob:
    return e.op("AveragePool", op.x, **_window_arguments(op), count_include_pad=op.count_pads)


def _or_filled(e: Emitter, operand: Value | None, shape: Shape, fill: float) -> Input:
    """An operand that is optional in the IR, but not in Caffe2."""
    if operand is not None:
        return operand
    sizes = fixed_sizes(shape)
    if sizes is None:
        return e.full(shape, fill, DType.F32)
    return e.constant(np.full(sizes, fill), DType.F32)


@emits(ops.Dense)
def _dense(op: ops.Dense, e: Emitter) -> Blob:
    bias = _or_filled(e, op.bias, e.result.shape[-1:], 0)
    kind = "FC" if op.weight_layout == "OI" else "FCTransposed"
    return e.op(kind, op.x, op.weight, bias, axis=op.x.rank - 1)


def _untransposed(matrices: Value) -> tuple[Value, bool]:
    """The operand of a transpose that the product can do for free, if there is one."""
    transpose, rank = matrices.producer(ops.Transpose), matrices.rank
    if transpose is not None and transpose.perm == (*range(rank - 2), rank - 1, rank - 2):
        return transpose.x, True
    return matrices, False


@emits(ops.MatMul)
def _matmul(op: ops.MatMul, e: Emitter) -> Blob:
    (x, trans_a), (y, trans_b) = _untransposed(op.x), _untransposed(op.y)
    return e.op("BatchMatMul", x, y, broadcast=1, trans_a=trans_a, trans_b=trans_b)


@emits(ops.MatMul, dtypes=NUMBERS)
def _other_matmul(op: ops.MatMul, e: Emitter) -> Blob:
    if not may_be_empty(op.x.shape[-1]):
        return e.aten("matmul", op.x, op.y)
    # ATen leaves a sum of no terms unwritten, so each sum gets a term that is 0.
    x = e.aten("constant_pad_nd", op.x, pad=[0, 1], value=0)
    return e.aten("matmul", x, e.aten("constant_pad_nd", op.y, pad=[0, 0, 0, 1], value=0))


def _channel_order(op: ops.ScaleBias | ops.BatchNorm) -> str | None:
    if not 2 <= op.x.rank <= 5:
        return None
    return {op.x.rank - 1: "NHWC", 1: "NCHW"}.get(op.axis)


@emits_matched(ops.ScaleBias, _channel_order)
def _scale_bias(op: ops.ScaleBias, e: Emitter, order: str) -> Blob:
    if not may_be_empty(op.x.shape[0], op.x.shape[op.axis]):
        return e.op("AffineChannel", *op.operands, order=order)
    # That operator would divide by the batch size. This one runs the same kernel.
    neutral = (_or_filled(e, None, op.scale.shape, n) for n in (0, 1 - NEUTRAL_EPSILON))
    return e.op(
        "SpatialBN", *op.operands, *neutral, is_test=1, epsilon=NEUTRAL_EPSILON, order=order
    )


@emits_matched(ops.BatchNorm, lambda op: _channel_order(op) if op.epsilon > 0 else None)
def _batch_norm(op: ops.BatchNorm, e: Emitter, order: str) -> Blob:
    shape = op.mean.shape
    scale, bias = _or_filled(e, op.scale, shape, 1), _or_filled(e, op.bias, shape, 0)
    inputs = op.x, scale, bias, op.mean, op.variance
    return e.op("SpatialBN", *inputs, is_test=1, epsilon=float(op.epsilon), order=order)


@emits(ops.LayerNorm, when=lambda op: op.x.rank >= 2)
def _layer_norm(op: ops.LayerNorm, e: Emitter) -> Blob:
    arguments = {"axis": op.axis, "epsilon": float(op.epsilon)}
    if op.scale is None and op.bias is None:
        return e.op("LayerNorm", op.x, **arguments)
    shape = op.x.shape[op.axis :]
    scale, bias = _or_filled(e, op.scale, shape, 1), _or_filled(e, op.bias, shape, 0)
    return e.op("LayerNorm", op.x, scale, bias, **arguments, elementwise_affine=1)


@emits(ops.GroupNorm, when=is_channels_first)
def _group_norm(op: ops.GroupNorm, e: Emitter) -> Blob:
    return e.op("GroupNorm", *op.operands, group=op.groups, epsilon=float(op.epsilon), is_test=1)


@emits(ops.LRN, when=lambda op: op.layout == "NCHW" and op.size % 2)
def _lrn(op: ops.LRN, e: Emitter) -> Blob:
    alpha = float(op.alpha * op.size)
    return e.op("LRN", op.x, size=op.size, alpha=alpha, beta=float(op.beta), bias=float(op.bias))


@emits(ops.Resize, when=lambda op: op.layout == "NCHW" and repeats_cells(op))
def _resize_nearest(op: ops.Resize, e: Emitter) -> Blob:
    rows, columns = map(float, whole_factors(op) or ())
    return e.op("ResizeNearest", op.x, height_scale=rows, width_scale=columns)


def _aligned_scales(op: ops.Resize) -> list[float] | None:
    """The scales for UpsampleBilinear, which aligns corners and truncates size * scale."""
    old, new = fixed_sizes(op.spatial_shape), fixed_sizes(op.sizes)
    fits = (op.layout, op.mode, op.coordinates) == ("NCHW", "linear", "align_corners")
    if not fits or op.antialias or old is None or new is None:
        return None
    return [(target + 0.5) / source for source, target in zip(old, new, strict=True)]


@emits_matched(ops.Resize, _aligned_scales)
def _resize_bilinear(op: ops.Resize, e: Emitter, scales: list[float]) -> Blob:
    rows, columns = scales
    return e.op("UpsampleBilinear", op.x, height_scale=rows, width_scale=columns)
