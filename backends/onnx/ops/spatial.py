"""Convolution, pooling and resampling, all with channels first."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

import numpy as np

from irgraph import ops
from irgraph.backends.onnx.ops.numeric import filled, scale_channels
from irgraph.backends.onnx.schema import Attribute, Wire
from irgraph.backends.onnx.table import FLOATS, REALS, Check, spells
from irgraph.backends.onnx.writer import Writer
from irgraph.ir.axes import channels_first
from irgraph.ir.dims import always_at_most
from irgraph.ir.graph import Value
from irgraph.ir.op import Op
from irgraph.ir.types import DType

_SEARCHED_VALUES = 32


def _channels_first_and(check: Check | None = None) -> Check:
    def objection(op: ops.Spatial, opset: int) -> str | None:
        if op.layout != channels_first(op.x.rank):
            return f"ONNX has {op.mnemonic} only with channels first"
        return check(op, opset) if check else None

    return objection


def _flat(pads: Sequence[tuple[int, int]]) -> list[int]:
    return [pair[end] for end in (0, 1) for pair in pads]


def _has_inexact_same(op: ops.Sliding, opset: int) -> str | None:
    if op.pads == "same" and any(w.dilation > 1 or w.kernel < w.stride for w in op.windows):
        return 'runtimes get "same" wrong with dilation, or a kernel narrower than the stride'
    return None


def _window(op: ops.Conv | ops.Pool) -> dict[str, Attribute]:
    attributes: dict[str, Attribute] = {"kernel_shape": op.kernel, "strides": op.strides}
    if op.pads == "same":
        return attributes | {"auto_pad": "SAME_UPPER"}
    pads = [(0, 0)] * len(op.kernel) if op.pads == "valid" else op.pads
    return attributes | {"pads": _flat(pads)}


def _has_weight_order(op: ops.Convolution, channels: str) -> str | None:
    order = channels + op.layout[2:]
    return None if op.weight_layout == order else f"ONNX takes this weight in the order {order}"


def _conv_objection(op: ops.Conv, opset: int) -> str | None:
    return _has_weight_order(op, "OI") or _has_inexact_same(op, opset)


@spells(ops.Conv, dtypes=FLOATS, unless=_channels_first_and(_conv_objection))
def _conv(op: ops.Conv, w: Writer) -> Wire:
    return w.node("Conv", *op.operands, **_window(op), dilations=op.dilations, group=op.groups)


def _net_borders(op: ops.ConvTranspose) -> tuple[list[tuple[int, int]], list[int]]:
    """`op.borders()`, with no cell that is first added and then cut off."""
    pairs = list(zip(*op.borders(), strict=True))
    cuts = [(before, max(after - extra, 0)) for (before, after), extra in pairs]
    return cuts, [max(extra - after, 0) for (_, after), extra in pairs]


def _conv_transpose_objection(op: ops.ConvTranspose, opset: int) -> str | None:
    if any(extra >= stride for extra, stride in zip(_net_borders(op)[1], op.strides, strict=True)):
        return "ONNX adds fewer cells than the stride to a transposed convolution"
    return _has_weight_order(op, "IO")


@spells(ops.ConvTranspose, dtypes=FLOATS, unless=_channels_first_and(_conv_transpose_objection))
def _conv_transpose(op: ops.ConvTranspose, w: Writer) -> Wire:
    cuts, extras = _net_borders(op)
    return w.node(
        "ConvTranspose",
        *op.operands,
        kernel_shape=op.kernel,
        strides=op.strides,
        pads=_flat(cuts),
        output_padding=extras,
        dilations=op.dilations,
        group=op.groups,
    )


@spells(ops.MaxPool, dtypes=REALS, unless=_channels_first_and(_has_inexact_same))
def _max_pool(op: ops.MaxPool, w: Writer) -> Wire:
    return w.node("MaxPool", op.x, **_window(op))


@spells(ops.AveragePool, dtypes=FLOATS, unless=_channels_first_and(_has_inexact_same))
def _average_pool(op: ops.AveragePool, w: Writer) -> Wire:
    return w.node("AveragePool", op.x, **_window(op), count_include_pad=op.count_pads)


@spells(ops.DepthToSpace, ops.SpaceToDepth, dtypes=REALS, unless=_channels_first_and())
def _blocks(op: ops.DepthToSpace | ops.SpaceToDepth, w: Writer) -> Wire:
    return w.node(type(op).__name__, op.x, blocksize=op.block)


def _whole_factors(op: ops.Resize) -> list[int] | None:
    """How many times each axis grows, if those are whole numbers."""
    factors = []
    for source, target in zip(op.spatial_shape, op.sizes, strict=True):
        factor = target // source if source != 0 else 0
        if not isinstance(factor, int) or factor < 1 or factor * source != target:
            return None
        factors.append(factor)
    return factors


def _repeats_cells(op: ops.Resize) -> bool:
    """Whether nearest resizing only repeats each cell, so that no rounding can differ."""
    factors = _whole_factors(op)
    if factors is None or op.coordinates == "align_corners":
        return False
    # TensorFlow multiplies by the reciprocal, and one that is rounded down loses a cell.
    exact = all(np.float32(1 / k) == _rounded_up(1 / k) for k in factors)
    return exact or op.coordinates == "half_pixel"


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


def _resize_objection(op: ops.Resize, opset: int) -> str | None:
    if op.mode == "nearest":
        return None if _repeats_cells(op) else "runtimes round nearest positions differently"
    if _follows_channels_last_transpose(op.x):
        return "ONNX Runtime would move the resize to axes that it cannot filter"
    if op.mode == "cubic" and not op.antialias:
        # ONNX Runtime may move a cubic resize to channels last, where it can only enlarge.
        enlarges = op.x.rank == 4 and all(map(always_at_most, op.spatial_shape, op.sizes))
        return None if enlarges else "ONNX Runtime's cubic filter only enlarges images"
    return None if op.mode == "linear" and not op.antialias else "ONNX has no such filter"


@spells(ops.Resize, dtypes=FLOATS | {DType.I32}, unless=_channels_first_and(_resize_objection))
def _resize(op: ops.Resize, w: Writer) -> Wire:
    options: dict[str, Attribute] = {"coordinate_transformation_mode": op.coordinates}
    if op.mode == "nearest":
        options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    elif op.mode == "cubic":
        options |= {"cubic_coeff_a": float(op.cubic_a), "exclude_outside": not op.clamp}
    if scales := _scales(op):
        factors = w.literal([1, 1, *scales], DType.F32)
        return w.node("Resize", op.x, None, factors, mode=op.mode, **options)
    # The attribute `axes` would spare the first two sizes, but ONNX Runtime misplaces it.
    sizes = w.sizes.vector(op.x.shape[:2] + op.sizes)
    return w.node("Resize", op.x, None, None, sizes, mode=op.mode, **options)


def _scales(op: ops.Resize) -> Sequence[float] | None:
    """Factors that give the sizes exactly, where they are whole or spare reading the batch size."""
    if factors := _whole_factors(op):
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


def _has_free_channels(op: ops.GroupNorm, opset: int) -> str | None:
    return None if op.scale.type.static_shape else "the number of channels is free"


@spells(ops.GroupNorm, dtypes=FLOATS, unless=_channels_first_and(_has_free_channels))
def _group_norm(op: ops.GroupNorm, w: Writer) -> Wire:
    epsilon = float(op.epsilon)
    if op.groups == op.channels:
        return w.node("InstanceNormalization", *op.operands, epsilon=epsilon)
    shape = op.x.shape
    grouped = (shape[0], op.groups, op.channels // op.groups * shape[2], *shape[3:])
    neutral = (filled(w, (op.groups,), number, op.x.dtype) for number in (1, 0))
    x = w.node("InstanceNormalization", w.reshape(op.x, shape, grouped), *neutral, epsilon=epsilon)
    return scale_channels(w, w.reshape(x, grouped, shape), op.scale, op.bias)


def _lrn_objection(op: ops.LRN, opset: int) -> str | None:
    fits = op.x.rank == 4 and op.size % 2 and op.alpha > 0 and op.beta > 0
    return None if fits else "ONNX Runtime's LRN takes images, an odd size and positive factors"


@spells(ops.LRN, dtypes=FLOATS, unless=_channels_first_and(_lrn_objection))
def _lrn(op: ops.LRN, w: Writer) -> Wire:
    alpha, beta, bias = map(float, (op.alpha * op.size, op.beta, op.bias))
    return w.node("LRN", op.x, size=op.size, alpha=alpha, beta=beta, bias=bias)
