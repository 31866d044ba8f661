"""Products, reductions, normalisation, the Fourier transform and box suppression."""

from __future__ import annotations

import numpy as np

from irgraph import ops
from irgraph.backends.common.lowerings import NEUTRAL_EPSILON
from irgraph.backends.onnx import nan
from irgraph.backends.onnx.emitter import Emitter
from irgraph.backends.onnx.schema import Wire
from irgraph.backends.onnx.table import FLOATS, NUMBERS, REALS, emits, since
from irgraph.ir import dims
from irgraph.ir.dims import Shape
from irgraph.ir.graph import Value
from irgraph.ir.types import DType, TensorType

_GLOBAL_POOLS = {ops.ReduceMean: "GlobalAveragePool", ops.ReduceMax: "GlobalMaxPool"}


def filled(e: Emitter, shape: Shape, number: float, dtype: DType) -> Wire:
    """A constant of a fixed shape, stored once however often it is needed."""
    sizes = TensorType(dtype, shape).static_shape
    assert sizes is not None
    return e.literal(np.full(sizes, number), dtype)


@emits(ops.Dense, dtypes=REALS, when=lambda op: op.x.rank == 2)
def _dense(op: ops.Dense, e: Emitter) -> Wire:
    product = e.op("Gemm", op.x, op.weight, op.bias, transB=op.weight_layout == "OI")
    reads_levels = op.x.producer(ops.Dequantize) and op.weight.producer(ops.Dequantize)
    if reads_levels and any(isinstance(user.op, ops.Unary) for user in e.node.result.users):
        # ONNX Runtime would fuse the activation, and then no longer find its integer kernel.
        return e.op("Flatten", product)
    return product


def _is_exact_in_doubles(op: ops.ReduceSum) -> bool:
    """ONNX Runtime adds integers as doubles, and saturates where others wrap around."""
    cast = op.x.producer(ops.Cast)
    return cast is not None and not cast.x.dtype.is_float and cast.x.dtype.bits < op.x.dtype.bits


def _is_global_pool(op: ops.Reduce) -> bool:
    """Runtimes keep a pool, but not a reduction, in their fast layout. It fails without cells."""
    over_an_image = op.x.rank == 4 and op.axes == (2, 3) and dims.always_at_most(1, op.count)
    return over_an_image and op.x.dtype in FLOATS and type(op) in _GLOBAL_POOLS


@emits(ops.ReduceSum, dtypes=NUMBERS - REALS, when=_is_exact_in_doubles)
@emits(ops.ReduceSum, ops.ReduceProd, dtypes=REALS)
def _reduce(op: ops.Reduce, e: Emitter) -> Wire:
    if _is_global_pool(op):
        return e.op(_GLOBAL_POOLS[type(op)], op.x)
    return e.reduce(type(op).__name__, op.x, op.axes)


@emits(ops.ReduceMean, dtypes=REALS)
def _mean(op: ops.ReduceMean, e: Emitter) -> Wire:
    mean = _reduce(op, e)
    if op.has_elements or _is_global_pool(op):
        return mean
    # Runtimes make 0 of the mean of nothing, and 0 / 0 is NaN.
    has_any = e.sizes.vector([dims.minimum(op.count, 1, empty=True)])
    return e.op("Div", mean, e.cast(has_any, op.x.dtype))


@emits(
    ops.ReduceMax, ops.ReduceMin, dtypes=NUMBERS, when=lambda op: dims.always_at_most(1, op.count)
)
def _extreme(op: ops.Reduce, e: Emitter) -> Wire:
    if not op.x.dtype.is_float:
        return _reduce(op, e)
    alarm = nan.alarm(e, op.x, op.axes)  # Runtimes pass over NaN.
    return e.op("Add", _reduce(op, e), alarm)


@emits(ops.ArgMax, ops.ArgMin, dtypes=NUMBERS)
@emits(ops.Softmax, dtypes=REALS)
@emits(ops.LogSoftmax)  # That of doubles loses NaN.
def _along_axis(op: ops.AlongAxis, e: Emitter) -> Wire:
    return e.op(type(op).__name__, op.x, axis=op.axis)


@emits(ops.CumSum, dtypes=NUMBERS)
def _cumsum(op: ops.CumSum, e: Emitter) -> Wire:
    return e.op("CumSum", op.x, e.integers(op.axis), exclusive=op.exclusive, reverse=op.reverse)


@emits(ops.TopK, dtypes=NUMBERS, when=lambda op: op.k != 0)
def _top_k(op: ops.TopK, e: Emitter) -> list[Wire]:
    return e.op_with_outputs(2, "TopK", op.x, e.sizes.vector([op.k]), axis=op.x.rank - 1)


def _is_on_channels(op: ops.ScaleBias | ops.BatchNorm) -> bool:
    fixed = all(vector.type.static_shape for vector in op.operands[1:])
    return op.axis == 1 and isinstance(op.x.shape[1], int) and fixed


def scale_channels(e: Emitter, x: Value | Wire, scale: Value, bias: Value) -> Wire:
    """A BatchNormalization with neutral statistics, which runtimes fuse better than Mul and Add."""
    mean, variance = (filled(e, scale.shape, n, scale.dtype) for n in (0, 1 - NEUTRAL_EPSILON))
    return e.op("BatchNormalization", x, scale, bias, mean, variance, epsilon=NEUTRAL_EPSILON)


@emits(ops.ScaleBias, dtypes=REALS, when=_is_on_channels)
def _scale_bias(op: ops.ScaleBias, e: Emitter) -> Wire:
    return scale_channels(e, op.x, op.scale, op.bias)


@emits(ops.BatchNorm, dtypes=REALS, when=_is_on_channels)
def _batch_norm(op: ops.BatchNorm, e: Emitter) -> Wire:
    scale = op.scale or filled(e, op.x.shape[1:2], 1, op.x.dtype)
    bias = op.bias or filled(e, op.x.shape[1:2], 0, op.x.dtype)
    parameters = scale, bias, op.mean, op.variance
    return e.op("BatchNormalization", op.x, *parameters, epsilon=float(op.epsilon))


def _can_have_scale(op: ops.LayerNorm) -> bool:
    return op.scale is not None or all(isinstance(size, int) for size in op.x.shape[op.axis :])


@emits(ops.LayerNorm, when=_can_have_scale, versions=since(17))
def _layer_norm(op: ops.LayerNorm, e: Emitter) -> Wire:
    scale = op.scale or filled(e, op.x.shape[op.axis :], 1, op.x.dtype)
    axis = op.axis - op.x.rank
    return e.op("LayerNormalization", op.x, scale, op.bias, axis=axis, epsilon=float(op.epsilon))


@emits(ops.Fourier, dtypes=REALS, versions=since(17))
def _fourier(op: ops.Fourier, e: Emitter) -> list[Wire]:
    # DFT wants a batch axis first, and the parts side by side on a last axis.
    rank, length, dtype = op.real.rank, op.real.shape[-1], op.real.dtype
    parts = [e.unsqueeze(part, 0, rank + 1) for part in op.operands]
    signal = parts[0] if len(parts) == 1 else e.op("Concat", *parts, axis=rank + 1)
    # In float32, ONNX Runtime keeps only three digits unless the length is a power of two.
    widened = dtype is not DType.F64 and not (isinstance(length, int) and length.bit_count() == 1)
    if widened:
        signal = e.cast(signal, DType.F64)
    if e.opset >= 20:
        spectrum = e.op("DFT", signal, None, e.integers(rank), inverse=op.inverse)
    else:
        spectrum = e.op("DFT", signal, axis=rank, inverse=op.inverse)
    spectrum = e.squeeze(e.cast(spectrum, dtype) if widened else spectrum, 0)
    return [e.op("Gather", spectrum, e.integers(part), axis=rank) for part in (0, 1)]


@emits(
    ops.NonMaxSuppression,
    when=lambda op: 0 <= op.iou_threshold <= 1,
    needs="an overlap threshold in [0, 1]",
)
def _non_max_suppression(op: ops.NonMaxSuppression, e: Emitter) -> Wire:
    rows = e.op(
        "NonMaxSuppression",
        e.unsqueeze(op.boxes, 0),
        e.unsqueeze(op.scores, 0, 1),
        e.integers([op.limit]),
        e.literal([op.iou_threshold], DType.F32),
        e.literal([op.score_threshold], DType.F32),
    )
    return e.op("Gather", rows, e.integers(2), axis=1)
