"""Products, reductions, normalisation, the Fourier transform and box suppression."""

from __future__ import annotations

import numpy as np

from irgraph import ops
from irgraph.backends.onnx.schema import Wire
from irgraph.backends.onnx.table import FLOATS, NUMBERS, REALS, spells
from irgraph.backends.onnx.writer import Writer
from irgraph.ir.dims import Shape
from irgraph.ir.graph import Value
from irgraph.ir.types import DType, TensorType

# Exact in float16, and above the least epsilon that cuDNN takes.
_NEUTRAL_EPSILON = 2.0**-10
_GLOBAL_POOLS = {ops.ReduceMean: "GlobalAveragePool", ops.ReduceMax: "GlobalMaxPool"}


def filled(w: Writer, shape: Shape, number: float, dtype: DType) -> Wire:
    """A constant of a fixed shape, stored once however often it is needed."""
    sizes = TensorType(dtype, shape).static_shape
    assert sizes is not None
    return w.literal(np.full(sizes, number), dtype)


def _is_not_a_matrix(op: ops.Dense, opset: int) -> str | None:
    return None if op.x.rank == 2 else "Gemm takes only matrices"


@spells(ops.Dense, dtypes=REALS, unless=_is_not_a_matrix)
def _dense(op: ops.Dense, w: Writer) -> Wire:
    return w.node("Gemm", op.x, op.weight, op.bias, transB=op.weight_layout == "OI")


@spells(ops.ReduceMean, dtypes=REALS)
@spells(ops.ReduceSum, ops.ReduceProd, ops.ReduceMax, ops.ReduceMin, dtypes=NUMBERS)
def _reduce(op: ops.Reduce, w: Writer) -> Wire:
    name, over_an_image = type(op).__name__, op.x.rank == 4 and op.axes == (2, 3)
    if over_an_image and op.x.dtype in FLOATS and type(op) in _GLOBAL_POOLS:
        # Runtimes keep a pool, but not a reduction, in their fast layout.
        return w.node(_GLOBAL_POOLS[type(op)], op.x)
    if w.opset >= 18 or isinstance(op, ops.ReduceSum):
        return w.node(name, op.x, w.integers(op.axes), keepdims=1)
    return w.node(name, op.x, axes=op.axes, keepdims=1)


@spells(ops.ArgMax, ops.ArgMin, dtypes=NUMBERS)
@spells(ops.Softmax, ops.LogSoftmax, dtypes=REALS)
def _along_axis(op: ops.AlongAxis, w: Writer) -> Wire:
    return w.node(type(op).__name__, op.x, axis=op.axis)


@spells(ops.CumSum, dtypes=NUMBERS)
def _cumsum(op: ops.CumSum, w: Writer) -> Wire:
    return w.node("CumSum", op.x, w.integers(op.axis), exclusive=op.exclusive, reverse=op.reverse)


@spells(ops.TopK, dtypes=NUMBERS)
def _top_k(op: ops.TopK, w: Writer) -> list[Wire]:
    return w.nodes("TopK", 2, op.x, w.sizes.vector([op.k]), axis=op.x.rank - 1)


def _is_not_on_channels(op: ops.ScaleBias | ops.BatchNorm, opset: int) -> str | None:
    if op.axis == 1 and isinstance(op.x.shape[1], int):
        return None
    return "BatchNormalization takes a fixed number of channels on axis 1"


def scale_channels(w: Writer, x: Value | Wire, scale: Value, bias: Value) -> Wire:
    """A BatchNormalization with neutral statistics, which runtimes fuse better than Mul and Add."""
    mean, variance = (filled(w, scale.shape, n, scale.dtype) for n in (0, 1 - _NEUTRAL_EPSILON))
    return w.node("BatchNormalization", x, scale, bias, mean, variance, epsilon=_NEUTRAL_EPSILON)


def _has_free_scale(op: ops.ScaleBias, opset: int) -> str | None:
    if op.scale.type.static_shape is None:
        return "the scale has a free size"
    return _is_not_on_channels(op, opset)


@spells(ops.ScaleBias, dtypes=REALS, unless=_has_free_scale)
def _scale_bias(op: ops.ScaleBias, w: Writer) -> Wire:
    return scale_channels(w, op.x, op.scale, op.bias)


@spells(ops.BatchNorm, dtypes=REALS, unless=_is_not_on_channels)
def _batch_norm(op: ops.BatchNorm, w: Writer) -> Wire:
    scale = op.scale or filled(w, op.x.shape[1:2], 1, op.x.dtype)
    bias = op.bias or filled(w, op.x.shape[1:2], 0, op.x.dtype)
    parameters = scale, bias, op.mean, op.variance
    return w.node("BatchNormalization", op.x, *parameters, epsilon=float(op.epsilon))


def _has_free_features(op: ops.LayerNorm, opset: int) -> str | None:
    fixed = all(isinstance(size, int) for size in op.x.shape[op.axis :])
    return None if fixed or op.scale else "LayerNormalization needs a scale"


@spells(ops.LayerNorm, dtypes=FLOATS, since=17, unless=_has_free_features)
def _layer_norm(op: ops.LayerNorm, w: Writer) -> Wire:
    scale = op.scale or filled(w, op.x.shape[op.axis :], 1, op.x.dtype)
    axis = op.axis - op.x.rank
    return w.node("LayerNormalization", op.x, scale, op.bias, axis=axis, epsilon=float(op.epsilon))


@spells(ops.Fourier, dtypes=REALS, since=17)
def _fourier(op: ops.Fourier, w: Writer) -> list[Wire]:
    # DFT wants a batch axis first, and the parts side by side on a last axis.
    rank, length, dtype = op.real.rank, op.real.shape[-1], op.real.dtype
    parts = [w.unsqueeze(part, 0, rank + 1) for part in op.operands]
    signal = parts[0] if len(parts) == 1 else w.node("Concat", *parts, axis=rank + 1)
    # In float32, ONNX Runtime keeps only three digits unless the length is a power of two.
    widened = dtype is not DType.F64 and not (isinstance(length, int) and length.bit_count() == 1)
    if widened:
        signal = w.cast(signal, DType.F64)
    if w.opset >= 20:
        spectrum = w.node("DFT", signal, None, w.integers(rank), inverse=op.inverse)
    else:
        spectrum = w.node("DFT", signal, axis=rank, inverse=op.inverse)
    spectrum = w.squeeze(w.cast(spectrum, dtype) if widened else spectrum, 0)
    return [w.node("Gather", spectrum, w.integers(part), axis=rank) for part in (0, 1)]


def _has_odd_threshold(op: ops.NonMaxSuppression, opset: int) -> str | None:
    return None if 0 <= op.iou_threshold <= 1 else "the overlap threshold must lie in [0, 1]"


@spells(ops.NonMaxSuppression, dtypes={DType.F32}, unless=_has_odd_threshold)
def _non_max_suppression(op: ops.NonMaxSuppression, w: Writer) -> Wire:
    rows = w.node(
        "NonMaxSuppression",
        w.unsqueeze(op.boxes, 0),
        w.unsqueeze(op.scores, 0, 1),
        w.integers([op.limit]),
        w.literal([op.iou_threshold], DType.F32),
        w.literal([op.score_threshold], DType.F32),
    )
    return w.node("Gather", rows, w.integers(2), axis=1)
