"""Element-wise functions, casts, reductions, random numbers and complex numbers."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas import quantization, sampling, signals, statistics
from irgraph.formulas.arithmetic import BINARY, UNARY, emitting, shifted
from irgraph.frontends.tflite.convert.converters import Levels, converts
from irgraph.frontends.tflite.convert.operation import Complex, LiteOp, clipped
from irgraph.frontends.tflite.files.tensors import COMPLEX_PARTS
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder

_UNARY: dict[str, Callable[[Builder, Value], Value]] = {
    **{name.upper(): UNARY[name] for name in ("abs", "ceil", "cos", "elu", "exp", "floor", "log")},
    **{name.upper(): UNARY[name] for name in ("logical_not", "neg", "relu", "relu6", "round")},
    **{name.upper(): UNARY[name] for name in ("rsqrt", "sign", "sin", "sqrt", "square", "tanh")},
    "HARD_SWISH": emitting(ops.HardSwish),
    "LOGISTIC": UNARY["sigmoid"],
    "RELU_0_TO_1": lambda b, x: clipped(b, x, 0, 1),
    "RELU_N1_TO_1": lambda b, x: clipped(b, x, -1, 1),
}
_REDUCTIONS: dict[str, type[ops.Reduce]] = {
    "MEAN": ops.ReduceMean,
    "REDUCE_MAX": ops.ReduceMax,
    "REDUCE_MIN": ops.ReduceMin,
    "REDUCE_PROD": ops.ReduceProd,
    "SUM": ops.ReduceSum,
}


@converts(*_UNARY)
def unary(op: LiteOp, b: Builder, x: Value) -> Value:
    return _UNARY[op.type](b, x)


@converts("MAXIMUM", "MINIMUM", levels=Levels.SHARED)
@converts("ATAN2", "FLOOR_DIV", "FLOOR_MOD", "POW", "SQUARED_DIFFERENCE")
@converts("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")
@converts("LOGICAL_AND", "LOGICAL_OR")
def binary(op: LiteOp, b: Builder, x: Value, y: Value) -> Value:
    return BINARY[op.type.lower()](b, x, y)


@converts("ADD", "DIV", "SUB")
def binary_with_activation(op: LiteOp, b: Builder, x: Value, y: Value) -> Value:
    return op.activated(binary(op, b, x, y))


@converts("MUL", complex=True)
def multiply(op: LiteOp, b: Builder, x: Value | Complex, y: Value | Complex) -> Value | Complex:
    if isinstance(x, Complex) and isinstance(y, Complex):
        real = b.sub(b.mul(x.real, y.real), b.mul(x.imaginary, y.imaginary))
        return Complex(real, b.add(b.mul(x.real, y.imaginary), b.mul(x.imaginary, y.real)))
    if isinstance(x, Complex) or isinstance(y, Complex):
        raise UnsupportedError("only one of its inputs is complex")
    return binary_with_activation(op, b, x, y)


@converts("BITWISE_XOR", "RIGHT_SHIFT", levels=Levels.STORED)
def bitwise(op: LiteOp, b: Builder, x: Value, y: Value) -> Value:
    return shifted(b, x, y, False) if op.type == "RIGHT_SHIFT" else b.binary(ops.BitwiseXor, x, y)


@converts("BITCAST", levels=Levels.STORED)
def bitcast(op: LiteOp, b: Builder, x: Value) -> Value:
    dtype = op.result_dtype()
    if not (x.dtype.is_integer and dtype.is_integer and x.dtype.bits == dtype.bits):
        raise UnsupportedError("it is supported only between integers of one width")
    return b.cast(x, dtype)


@converts("RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM")
def random(op: LiteOp, b: Builder, shape: Value) -> Value:
    draw = sampling.uniform if op.type == "RANDOM_UNIFORM" else sampling.normal
    return draw(b, op.sizes(shape), op.result_dtype())


@converts("MULTINOMIAL")
def categorical(op: LiteOp, b: Builder, logits: Value, count: Value) -> Value:
    return b.cast(sampling.categorical(b, logits, op.size(count)), op.result_dtype())


@converts("ADD_N")
def add_all(op: LiteOp, b: Builder, first: Value, *others: Value) -> Value:
    return reduce(b.add, others, first)


@converts("LEAKY_RELU")
def leaky_relu(op: LiteOp, b: Builder, x: Value) -> Value:
    return b.emit(ops.LeakyRelu(x, op.options.alpha))


@converts("PRELU")
def prelu(op: LiteOp, b: Builder, x: Value, slope: Value) -> Value:
    return b.emit(ops.PRelu(x, slope))


@converts("GELU")
def gelu(op: LiteOp, b: Builder, x: Value) -> Value:
    return b.emit(ops.Gelu(x, bool(op.options.approximate)))


@converts("SOFTMAX")
def softmax(op: LiteOp, b: Builder, x: Value) -> Value:
    logits = x if op.options.beta == 1 else b.mul(x, op.options.beta)
    return b.emit(ops.Softmax(logits, x.rank - 1))


@converts("LOG_SOFTMAX")
def log_softmax(op: LiteOp, b: Builder, x: Value) -> Value:
    return b.emit(ops.LogSoftmax(x, x.rank - 1))


@converts("SELECT", "SELECT_V2", levels=Levels.SHARED)
def select(op: LiteOp, b: Builder, condition: Value, x: Value, y: Value) -> Value:
    if op.type == "SELECT" and condition.rank == 1:
        condition = b.along(condition, 0, x.rank)
    return b.where(condition, x, y)


@converts("CAST", levels=Levels.STORED, complex=True)
def cast(op: LiteOp, b: Builder, x: Value | Complex) -> Value | Complex:
    real = x.real if isinstance(x, Complex) else x
    part = COMPLEX_PARTS.get(str(op.operator.outputs[0].type))
    if part is None:
        return b.cast(real, op.result_dtype())
    imaginary = x.imaginary if isinstance(x, Complex) else b.full(real.shape, 0, part)
    return Complex(b.cast(real, part), b.cast(imaginary, part))


@converts("DEQUANTIZE", "QUANTIZE")
def change_of_grid(op: LiteOp, b: Builder, x: Value) -> Value:
    """The grids do the work, except for float16 weights."""
    if not x.dtype.is_float:
        raise UnsupportedError(f"its input of type {x.dtype.value} has no scale that it can use")
    return b.cast(x, op.result_dtype()) if op.type == "DEQUANTIZE" else x


@converts("DENSIFY", levels=Levels.STORED)
def densify(op: LiteOp, b: Builder, x: Value) -> Value:
    return x


@converts("FAKE_QUANT")
def fake_quant(op: LiteOp, b: Builder, x: Value) -> Value:
    low, high = b.constant(op.options.min), b.constant(op.options.max)
    return quantization.fake_quant(b, x, low, high, op.options.num_bits, op.options.narrow_range)


@converts(*_REDUCTIONS, "REDUCE_ALL", "REDUCE_ANY")
def reduction(op: LiteOp, b: Builder, x: Value, axes: Value) -> Value:
    positions, keeps = op.integers(axes) if x.rank else (), bool(op.options.keep_dims)
    if op.type in _REDUCTIONS:
        return b.reduce(_REDUCTIONS[op.type], x, positions, keeps)
    formula = statistics.all_true if op.type == "REDUCE_ALL" else statistics.any_true
    return formula(b, x, positions, keeps)


@converts("ARG_MAX", "ARG_MIN")
def position_of_extreme(op: LiteOp, b: Builder, x: Value, axis: Value) -> Value:
    kind = ops.ArgMax if op.type == "ARG_MAX" else ops.ArgMin
    return statistics.position_of(b, kind, x, op.integer(axis), op.result_dtype())


@converts("CUMSUM")
def cumulative_sum(op: LiteOp, b: Builder, x: Value, axis: Value) -> Value:
    exclusive, reverse = bool(op.options.exclusive), bool(op.options.reverse)
    return b.emit(ops.CumSum(x, op.axis(axis, x.rank), exclusive, reverse))


@converts("TOPK_V2", levels=Levels.SHARED)
def top_k(op: LiteOp, b: Builder, x: Value, k: Value) -> list[Value]:
    values, indices = b.emit_all(ops.TopK(x, op.size(k)))
    return [values, b.cast(indices, op.result_dtype(1))]


@converts("RFFT2D")
def real_fft(op: LiteOp, b: Builder, x: Value, lengths: Value) -> Complex:
    return Complex(*signals.real_fft(b, x, op.sizes(lengths)))


@converts("COMPLEX_ABS", "IMAG", "REAL", complex=True)
def real_part(op: LiteOp, b: Builder, z: Complex) -> Value:
    if op.type == "COMPLEX_ABS":
        return b.emit(ops.Sqrt(signals.squared_magnitude(b, z)))
    return z[op.type == "IMAG"]
