"""Element-wise arithmetic, comparisons and casts."""

from __future__ import annotations

import math
from functools import reduce

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import Complex, TFOp
from irgraph.frontends.tensorflow.model.nodes import ForeignType
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder
from irgraph.transform.sizes import all_sizes

_UNARY: dict[str, type[ops.Unary]] = {
    "Abs": ops.Abs,
    "Acos": ops.Acos,
    "Asin": ops.Asin,
    "Atan": ops.Atan,
    "Cos": ops.Cos,
    "Cosh": ops.Cosh,
    "Erf": ops.Erf,
    "Exp": ops.Exp,
    "Expm1": ops.Expm1,
    "Log": ops.Log,
    "Log1p": ops.Log1p,
    "LogicalNot": ops.Not,
    "Neg": ops.Neg,
    "Rsqrt": ops.Rsqrt,
    "Sign": ops.Sign,
    "Sin": ops.Sin,
    "Sinh": ops.Sinh,
    "Sqrt": ops.Sqrt,
    "Tan": ops.Tan,
    "Tanh": ops.Tanh,
}
_ROUNDING: dict[str, type[ops.Unary]] = {
    "Ceil": ops.Ceil,
    "Floor": ops.Floor,
    "Rint": ops.Round,
    "Round": ops.Round,
}
_BINARY: dict[str, type[ops.Binary]] = {
    "Add": ops.Add,
    "AddV2": ops.Add,
    "Atan2": ops.Atan2,
    "Div": ops.Div,
    "Equal": ops.Equal,
    "FloorDiv": ops.FloorDiv,
    "FloorMod": ops.Mod,
    "Less": ops.Less,
    "LessEqual": ops.LessEqual,
    "LogicalAnd": ops.And,
    "LogicalOr": ops.Or,
    "Maximum": ops.Maximum,
    "Minimum": ops.Minimum,
    "Mul": ops.Mul,
    "Pow": ops.Pow,
    "RealDiv": ops.Div,
    "Sub": ops.Sub,
}


@tf_op(*_UNARY)
def unary(op: TFOp, b: Builder, x: Value) -> Value:
    return b.emit(_UNARY[op.type](x))


@tf_op(*_ROUNDING)
def rounding(op: TFOp, b: Builder, x: Value) -> Value:
    return x if x.dtype.is_integer else b.emit(_ROUNDING[op.type](x))


@tf_op(*_BINARY)
def binary(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return b.binary(_BINARY[op.type], x, y)


@tf_op("Greater", "GreaterEqual")
def greater(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return b.binary(ops.Less if op.type == "Greater" else ops.LessEqual, y, x)


@tf_op("NotEqual")
def not_equal(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return b.emit(ops.Not(b.equal(x, y)))


@tf_op("ApproximateEqual")
def approximate_equal(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return b.less(b.emit(ops.Abs(b.sub(x, y))), op.attribute("tolerance", 1e-5))


@tf_op("IsNan")
def is_nan(op: TFOp, b: Builder, x: Value) -> Value:
    return not_equal(op, b, x, x)


@tf_op("IsInf", "IsFinite")
def compare_with_infinity(op: TFOp, b: Builder, x: Value) -> Value:
    return b.binary(ops.Equal if op.type == "IsInf" else ops.Less, b.emit(ops.Abs(x)), math.inf)


@tf_op("Square")
def square(op: TFOp, b: Builder, x: Value) -> Value:
    return b.mul(x, x)


@tf_op("SquaredDifference")
def squared_difference(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return square(op, b, b.sub(x, y))


@tf_op("Reciprocal", "Inv")
def reciprocal(op: TFOp, b: Builder, x: Value) -> Value:
    return b.div(1, x)


@tf_op("Erfc")
def erfc(op: TFOp, b: Builder, x: Value) -> Value:
    return b.sub(1, b.emit(ops.Erf(x)))


@tf_op("Asinh")
def asinh(op: TFOp, b: Builder, x: Value) -> Value:
    # log(|x| + sqrt(x * x + 1)), arranged so that nothing cancels near 0.
    squared = b.mul(x, x)
    excess = b.div(squared, b.add(b.emit(ops.Sqrt(b.add(squared, 1))), 1))
    return b.mul(b.emit(ops.Sign(x)), b.emit(ops.Log1p(b.add(b.emit(ops.Abs(x)), excess))))


@tf_op("Acosh")
def acosh(op: TFOp, b: Builder, x: Value) -> Value:
    return b.emit(ops.Log(b.add(x, b.emit(ops.Sqrt(b.mul(b.sub(x, 1), b.add(x, 1)))))))


@tf_op("Atanh")
def atanh(op: TFOp, b: Builder, x: Value) -> Value:
    return b.mul(b.sub(b.emit(ops.Log1p(x)), b.emit(ops.Log1p(b.emit(ops.Neg(x))))), 0.5)


@tf_op("TruncateDiv")
def truncated_quotient(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    quotient = b.div(x, y)
    if not x.dtype.is_float:
        return quotient
    return b.mul(b.emit(ops.Sign(quotient)), b.emit(ops.Floor(b.emit(ops.Abs(quotient)))))


@tf_op("Mod", "TruncateMod")
def truncated_remainder(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return b.sub(x, b.mul(truncated_quotient(op, b, x, y), y))


@tf_op("DivNoNan")
def divide_no_nan(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return _unless_zero(b, y, b.div(x, y))


@tf_op("MulNoNan")
def multiply_no_nan(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return _unless_zero(b, y, b.mul(x, y))


@tf_op("Xdivy")
def x_over_y(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return _unless_zero(b, x, b.div(x, y))


@tf_op("Xlogy", "Xlog1py")
def x_log_y(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    logarithm = b.emit(ops.Log(y) if op.type == "Xlogy" else ops.Log1p(y))
    return _unless_zero(b, x, b.mul(x, logarithm))


def _unless_zero(b: Builder, guard: Value, result: Value) -> Value:
    return b.where(b.equal(guard, 0), 0, result)


@tf_op("AddN")
def add_all(op: TFOp, b: Builder, first: Value, *others: Value) -> Value:
    return reduce(b.add, others, first)


@tf_op("BiasAdd", "BiasAddV1")
def bias_add(op: TFOp, b: Builder, x: Value, bias: Value) -> Value:
    axis = op.choice("data_format", {"NHWC": -1, "NCHW": 1}, "NHWC")
    return b.add(x, b.along(bias, axis, x.rank))


@tf_op("ClipByValue")
def clip(op: TFOp, b: Builder, x: Value, low: Value, high: Value) -> Value:
    return b.maximum(b.minimum(x, high), low)


@tf_op("Select", "SelectV2")
def select(op: TFOp, b: Builder, condition: Value, x: Value, y: Value) -> Value:
    if op.type == "Select" and condition.rank == 1:
        condition = b.along(condition, 0, x.rank)
    return b.where(condition, x, y)


@tf_op("Cast")
def cast(op: TFOp, b: Builder, x: Value) -> Value | Complex:
    target = op.attribute("DstT")
    truncates = op.attribute("Truncate", False)
    if isinstance(target, ForeignType):
        real = b.cast(x, part_type(target))
        return Complex(real, b.full(real.shape, 0, real.dtype))
    narrows = x.dtype.is_float and target.is_float and target.numpy < x.dtype.numpy
    if truncates and narrows:
        raise UnsupportedError("Truncate=True is not supported between types of floats")
    result = b.cast(x, target)
    sizes = all_sizes(result) if x.dtype.is_float and target.is_integer else None
    return result if sizes is None else b.reshape(b.sizes(sizes, target), result.shape)


def part_type(complex_type: ForeignType) -> DType:
    """The type of both parts of a complex number."""
    parts = {"complex64": DType.F32, "complex128": DType.F64}
    if complex_type.name not in parts:
        raise UnsupportedError(f"tensors of type {complex_type} are not supported")
    return parts[complex_type.name]


@tf_op("Bucketize")
def bucketize(op: TFOp, b: Builder, x: Value) -> Value:
    boundaries = b.constant(op.attribute("boundaries", ()), DType.F32)
    wide = x.dtype if x.dtype is DType.F64 else DType.F32
    passed = b.binary(ops.LessEqual, b.cast(boundaries, wide), b.expand_dims(b.cast(x, wide), -1))
    return b.reduce(ops.ReduceSum, b.cast(passed, DType.I32), [-1])
