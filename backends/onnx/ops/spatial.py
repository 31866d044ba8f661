"""Convolution, pooling and resampling, all with channels first."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import islice

import numpy as np

from irgraph import ops
from irgraph.backends.common.conditions import (
    USUAL_SLIDING,
    begins_then_ends,
    has_usual_weight,
    is_channels_first,
    repeats_cells,
    slides_as_usual,
    whole_factors,
)
from irgraph.backends.common.sizes import may_be_empty
from irgraph.backends.onnx.emitter import Emitter
from irgraph.backends.onnx.ops.numeric import filled, scale_channels
from irgraph.backends.onnx.schema import Attribute, Wire
from irgraph.backends.onnx.table import FLOATS, REALS, emits
from irgraph.ir import dims
from irgraph.ir.dims import always_at_most
from irgraph.ir.graph import Value
from irgraph.ir.op import Op
from irgraph.ir.types import DType

_SEARCHED_VALUES = 32


def _window(op: ops.Conv | ops.Pool) -> dict[str, Attribute]:
    attributes: dict[str, Attribute] = {"kernel_shape": op.kernel, "strides": op.strides}
    if op.pads == "same":
        return attributes | {"auto_pad": "SAME_UPPER"}
    pads = [(0, 0)] * len(op.kernel) if op.pads == "valid" else op.pads
    return attributes | {"pads": begins_then_ends(pads)}


@emits(ops.Conv, when=slides_as_usual, needs=USUAL_SLIDING)
def _conv(op: ops.Conv, e: Emitter) -> Wire:
    return e.op("Conv", *op.operands, **_window(op), dilations=op.dilations, group=op.groups)


def _net_borders(op: ops.ConvTranspose) -> tuple[list[tuple[int, int]], list[int]]:
    """`op.borders()`, with no cell that is first added and then cut off."""
    pairs = list(zip(*op.borders(), strict=True))
    cuts = [(before, max(after - extra, 0)) for (before, after), extra in pairs]
    return cuts, [max(extra - after, 0) for (_, after), extra in pairs]


def _adds_less_than_stride(op: ops.ConvTranspose) -> bool:
    return all(map(operator.lt, _net_borders(op)[1], op.strides))


@emits(ops.ConvTranspose, when=lambda op: has_usual_weight(op) and _adds_less_than_stride(op))
def _conv_transpose(op: ops.ConvTranspose, e: Emitter) -> Wire:
    cuts, extras = _net_borders(op)
    return e.op(
        "ConvTranspose",
        *op.operands,
        kernel_shape=op.kernel,
        strides=op.strides,
        pads=begins_then_ends(cuts),
        output_padding=extras,
        dilations=op.dilations,
        group=op.groups,
    )


@emits(ops.MaxPool, dtypes=REALS, when=slides_as_usual, needs=USUAL_SLIDING)
def _max_pool(op: ops.MaxPool, e: Emitter) -> Wire:
    return e.op("MaxPool", op.x, **_window(op))


@emits(ops.AveragePool, when=slides_as_usual, needs=USUAL_SLIDING)
def _average_pool(op: ops.AveragePool, e: Emitter) -> Wire:
    return e.op("AveragePool", op.x, **_window(op), count_include_pad=op.count_pads)


@emits(ops.DepthToSpace, ops.SpaceToDepth, dtypes=REALS, when=is_channels_first)
def _blocks(op: ops.DepthToSpace | ops.SpaceToDepth, e: Emitter) -> Wire:
    return e.op(type(op).__name__, op.x, blocksize=op.block)


def _follows_channels_last_transpose(x: Value) -> bool:
    """Whether ONNX Runtime may find such a transpose to push down to x."""
    pending = [x]
    for value in islice(pending, _SEARCHED_VALUES):
        op = value.producer(Op)
        if isinstance(op, ops.Transpose):
            if op.perm == (0, 2, 3, 1):
                return True
        elif op is not None and not isinstance(op, ops.Sliding):
            pending += op.operands
    return False


def _has_filter(op: ops.Resize) -> bool:
    if op.mode == "nearest":
        return repeats_cells(op)
    # ONNX Runtime may move a resize to other axes, where it cannot filter or can only enlarge.
    if op.antialias or _follows_channels_last_transpose(op.x):
        return False
    enlarges = op.x.rank == 4 and all(map(always_at_most, op.spatial_shape, op.sizes))
    return op.mode == "linear" or (op.mode == "cubic" and enlarges)


@emits(
    ops.Resize,
    dtypes=FLOATS | {DType.I32},
    when=lambda op: is_channels_first(op) and _has_filter(op),
)
def _resize(op: ops.Resize, e: Emitter) -> Wire:
    options: dict[str, Attribute] = {"coordinate_transformation_mode": op.coordinates}
    if op.mode == "nearest":
        options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    elif op.mode == "cubic":
        options |= {"cubic_coeff_a": float(op.cubic_a), "exclude_outside": not op.clamp}
    if scales := _scales(op):
        factors = e.literal([1, 1, *scales], DType.F32)
        return e.op("Resize", op.x, None, factors, mode=op.mode, **options)
    # The attribute `axes` would spare the first two sizes, but ONNX Runtime misplaces it.
    sizes = e.sizes.vector(op.x.shape[:2] + op.sizes)
    return e.op("Resize", op.x, None, None, sizes, mode=op.mode, **options)


def _scales(op: ops.Resize) -> Sequence[float] | None:
    """Factors that give the sizes exactly, where they are whole or spare reading the batch size."""
    if factors := whole_factors(op):
        return factors
    scales = []
    for source, target in zip(op.spatial_shape, op.sizes, strict=True):
        if not (isinstance(source, int) and isinstance(target, int)) or op.x.type.static_shape:
            return None
        scales.append(_rounded_up(target / source))
    return scales


def _rounded_up(number: float) -> float:
    """The least float32 that is not below the number."""
    nearest = np.float32(number)
    return float(nearest if float(nearest) >= number else np.nextafter(nearest, np.float32("inf")))


@emits(ops.GroupNorm, when=lambda op: is_channels_first(op) and op.scale.type.static_shape)
def _group_norm(op: ops.GroupNorm, e: Emitter) -> Wire:
    epsilon = float(op.epsilon)
    shape, cells = op.x.shape, dims.product(op.x.shape[2:])
    if op.groups == op.channels and not may_be_empty(cells):
        return e.op("InstanceNormalization", *op.operands, epsilon=epsilon)
    grouped = (shape[0], op.groups, op.channels // op.groups * shape[2], *shape[3:])
    if may_be_empty(cells):
        # ONNX Runtime crashes on an image without cells, so that becomes an empty batch.
        rows, some = (
            shape[0] * dims.minimum(cells, 1, empty=True),
            dims.maximum(cells, 1, empty=True),
        )
        grouped = (rows, op.groups, op.channels // op.groups * some)
    x = e.reshape(op.x, shape, grouped)
    if op.groups == op.channels:
        x = e.op("InstanceNormalization", x, op.scale, op.bias, epsilon=epsilon)
        return e.reshape(x, grouped, shape)
    neutral = (filled(e, (op.groups,), number, op.x.dtype) for number in (1, 0))
    x = e.op("InstanceNormalization", x, *neutral, epsilon=epsilon)
    return scale_channels(e, e.reshape(x, grouped, shape), op.scale, op.bias)


@emits(ops.LRN, when=lambda op: op.layout == "NCHW" and op.size % 2 and min(op.alpha, op.beta) > 0)
def _lrn(op: ops.LRN, e: Emitter) -> Wire:
    alpha, beta, bias = map(float, (op.alpha * op.size, op.beta, op.bias))
    return e.op("LRN", op.x, size=op.size, alpha=alpha, beta=beta, bias=bias)
