"""Element-wise functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.keras.functions.arguments import (
    Bools,
    Floats,
    Numbers,
    Operand,
    Tensors,
    as_floats,
    as_tensor,
    promote,
)
from irgraph.frontends.keras.functions.table import define, everywhere
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_Unary: TypeAlias = Callable[[Builder, Value], Value]
_Binary: TypeAlias = Callable[[Builder, Value, Value], Value]


def _op(kind: Callable[..., ops.Elementwise]) -> Callable[..., Value]:
    return lambda b, *operands: b.emit(kind(*operands))


def _of_floats(spellings: str, formula: _Unary) -> None:
    @define(spellings)
    def apply(b: Builder, x: Floats) -> Value:
        return formula(b, x)


def _of_numbers(spellings: str, formula: _Unary) -> None:
    @define(spellings)
    def apply(b: Builder, x: Value) -> Value:
        return formula(b, x)


def _of_two(spellings: str, formula: _Binary, dtype: DType | None = None) -> None:
    """`dtype` is what the operands are converted to, unless both kinds are float."""

    @define(spellings)
    def apply(b: Builder, x: Operand, y: Operand) -> Value:
        left, right = promote(b, x, y)
        if dtype is not None and not (dtype.is_float and left.dtype.is_float):
            left, right = b.cast(left, dtype), b.cast(right, dtype)
        return formula(b, left, right)


log, exp, sqrt, absolute, sign, negate = map(
    _op, (ops.Log, ops.Exp, ops.Sqrt, ops.Abs, ops.Sign, ops.Not)
)


def square(b: Builder, x: Value) -> Value:
    return b.mul(x, x)


def hypot(b: Builder, x: Value, y: Value) -> Value:
    return sqrt(b, b.add(square(b, x), square(b, y)))


def is_nan(b: Builder, x: Value) -> Value:
    return _not_equal(b, x, x)


def _not_equal(b: Builder, x: Value, y: Value) -> Value:
    return negate(b, b.equal(x, y))


def _truncate(b: Builder, x: Value) -> Value:
    if not x.dtype.is_float:
        return x
    return b.mul(sign(b, x), b.emit(ops.Floor(absolute(b, x))))


def _asinh(b: Builder, x: Value) -> Value:
    # The form of log(x + sqrt(x * x + 1)) that does not cancel near 0.
    size = absolute(b, x)
    excess = b.div(square(b, x), b.add(sqrt(b, b.add(square(b, x), 1)), 1))
    return b.mul(sign(b, x), b.emit(ops.Log1p(b.add(size, excess))))


def _sinc(b: Builder, x: Value) -> Value:
    angle = b.mul(x, math.pi)
    return b.where(b.equal(x, 0), 1, b.div(b.emit(ops.Sin(angle)), angle))


def _log_add_exp(b: Builder, x: Value, y: Value) -> Value:
    return b.add(b.maximum(x, y), b.emit(ops.Softplus(b.mul(absolute(b, b.sub(x, y)), -1))))


def _log_add_exp2(b: Builder, x: Value, y: Value) -> Value:
    return b.div(_log_add_exp(b, b.mul(x, math.log(2)), b.mul(y, math.log(2))), math.log(2))


def _power(b: Builder, x: Value, y: Value) -> Value:
    return square(b, x) if y.rank == 0 and ops.constant_scalar(y) == 2 else b.binary(ops.Pow, x, y)


def _ignoring_nan(kind: type[ops.Binary]) -> _Binary:
    return lambda b, x, y: b.where(is_nan(b, x), y, b.where(is_nan(b, y), x, b.binary(kind, x, y)))


for _spellings, _formula in {
    everywhere("exp"): exp,
    everywhere("log"): log,
    everywhere("sin"): _op(ops.Sin),
    everywhere("cos"): _op(ops.Cos),
    everywhere("tanh"): _op(ops.Tanh),
    "ops.sqrt tf.sqrt": sqrt,
    "K.sqrt": lambda b, x: sqrt(b, b.maximum(x, 0)),
    "ops.rsqrt tf.rsqrt": _op(ops.Rsqrt),
    "ops.log1p tf.log1p": _op(ops.Log1p),
    "ops.expm1 tf.expm1": _op(ops.Expm1),
    "ops.floor tf.floor": _op(ops.Floor),
    "ops.ceil tf.ceil": _op(ops.Ceil),
    "ops.tan tf.tan": _op(ops.Tan),
    "ops.sinh tf.sinh": _op(ops.Sinh),
    "ops.cosh tf.cosh": _op(ops.Cosh),
    "ops.arcsin tf.asin": _op(ops.Asin),
    "ops.arccos tf.acos": _op(ops.Acos),
    "ops.arctan tf.atan": _op(ops.Atan),
    "ops.arcsinh tf.asinh": _asinh,
    "ops.arccosh tf.acosh": lambda b, x: log(b, b.add(x, sqrt(b, b.sub(square(b, x), 1)))),
    "ops.arctanh tf.atanh": lambda b, x: b.div(
        b.emit(ops.Log1p(b.div(b.add(x, x), b.sub(1, x)))), 2
    ),
    "ops.erf tf.erf": _op(ops.Erf),
    "ops.erfc tf.erfc": lambda b, x: b.sub(1, b.emit(ops.Erf(x))),
    "ops.reciprocal tf.reciprocal": lambda b, x: b.div(1, x),
    "ops.exp2": lambda b, x: exp(b, b.mul(x, math.log(2))),
    "ops.log2": lambda b, x: b.div(log(b, x), math.log(2)),
    "ops.log10": lambda b, x: b.div(log(b, x), math.log(10)),
    "ops.cbrt": lambda b, x: b.mul(sign(b, x), b.binary(ops.Pow, absolute(b, x), 1 / 3)),
    "ops.deg2rad": lambda b, x: b.mul(x, math.pi / 180),
    "ops.rad2deg": lambda b, x: b.mul(x, 180 / math.pi),
    "ops.sinc": _sinc,
    "ops.fabs": absolute,
    "ops.isnan tf.is_nan": is_nan,
    "ops.isinf tf.is_inf": lambda b, x: b.equal(absolute(b, x), math.inf),
    "ops.isposinf": lambda b, x: b.equal(x, math.inf),
    "ops.isneginf": lambda b, x: b.equal(x, -math.inf),
    "ops.isfinite tf.is_finite": lambda b, x: b.less(absolute(b, x), math.inf),
}.items():
    _of_floats(_spellings, _formula)

for _spellings, _formula in {
    everywhere("abs") + " ops.absolute": absolute,
    everywhere("sign"): sign,
    everywhere("square"): square,
    everywhere("stop_gradient") + " tf.identity": lambda b, x: x,
    "ops.copy ops.real ops.conj ops.conjugate": lambda b, x: x,
    "ops.negative tf.negative": _op(ops.Neg),
    "ops.trunc": _truncate,
    "ops.logical_not tf.logical_not": lambda b, x: negate(b, b.cast(x, DType.BOOL)),
}.items():
    _of_numbers(_spellings, _formula)

for _spellings, _pair_formula in {
    "ops.add tf.add tf.__operators__.add": _op(ops.Add),
    "ops.subtract tf.subtract": _op(ops.Sub),
    "ops.multiply tf.multiply tf.scalar_mul(scalar, x)": _op(ops.Mul),
    "ops.floor_divide tf.floordiv tf.compat.v1.floor_div": _op(ops.FloorDiv),
    "ops.mod tf.mod tf.floormod": _op(ops.Mod),
    "ops.fmod": lambda b, x, y: b.sub(x, b.mul(_truncate(b, b.div(x, y)), y)),
    "ops.power tf.pow K.pow(x, a)": _power,
    everywhere("maximum"): _op(ops.Maximum),
    everywhere("minimum"): _op(ops.Minimum),
    "ops.fmax": _ignoring_nan(ops.Maximum),
    "ops.fmin": _ignoring_nan(ops.Minimum),
    "tf.squared_difference": lambda b, x, y: square(b, b.sub(x, y)),
    everywhere("equal") + " tf.__operators__.eq(self, other)": _op(ops.Equal),
    everywhere("not_equal") + " tf.__operators__.ne(self, other)": _not_equal,
    everywhere("less"): _op(ops.Less),
    everywhere("less_equal"): _op(ops.LessEqual),
    everywhere("greater"): lambda b, x, y: b.less(y, x),
    everywhere("greater_equal"): lambda b, x, y: b.emit(ops.LessEqual(y, x)),
}.items():
    _of_two(_spellings, _pair_formula)

for _spellings, _pair_formula in {
    "ops.divide ops.true_divide tf.realdiv": _op(ops.Div),
    "ops.divide_no_nan tf.divide_no_nan": lambda b, x, y: b.where(b.equal(y, 0), 0, b.div(x, y)),
    "ops.arctan2 tf.atan2(y, x)": _op(ops.Atan2),
    "ops.hypot": hypot,
    "ops.logaddexp": _log_add_exp,
    "ops.logaddexp2": _log_add_exp2,
    "ops.heaviside": lambda b, x, y: b.where(b.equal(x, 0), y, b.cast(b.less(0, x), x.dtype)),
}.items():
    _of_two(_spellings, _pair_formula, DType.F32)

_of_two("ops.logical_and tf.logical_and", _op(ops.And), DType.BOOL)
_of_two("ops.logical_or tf.logical_or", _op(ops.Or), DType.BOOL)
_of_two("ops.logical_xor tf.logical_xor", _not_equal, DType.BOOL)


@define("tf.divide tf.truediv")
def _true_divide(b: Builder, x: Operand, y: Operand) -> Value:
    left, right = promote(b, x, y)
    if left.dtype.is_float:
        return b.div(left, right)
    dtype = DType.F32 if left.dtype.numpy.itemsize <= 2 else DType.F64
    return b.div(b.cast(left, dtype), b.cast(right, dtype))


@define("tf.add_n")
def _add_all(b: Builder, inputs: Tensors) -> Value:
    return reduce(b.add, inputs)


@define(everywhere("round"))
def _round(b: Builder, x: Value, decimals: int = 0) -> Value:
    if decimals == 0:
        return b.emit(ops.Round(x)) if x.dtype.is_float else x
    factor = 10.0**decimals
    return b.cast(b.div(b.emit(ops.Round(b.mul(as_floats(b, x), factor))), factor), x.dtype)


@define("ops.clip tf.clip_by_value(t, clip_value_min, clip_value_max)")
@define("K.clip(x, min_value, max_value)")
def _clip(b: Builder, x: Numbers, x_min: Any | None, x_max: Any | None) -> Value:
    low, high = -math.inf if x_min is None else x_min, math.inf if x_max is None else x_max
    if x.dtype.is_float and isinstance(low, int | float) and isinstance(high, int | float):
        if low > high:
            raise UnsupportedError("the lower bound of a clip is above the upper")
        return b.emit(ops.Clip(x, float(low), float(high)))
    for bound, kind in ((x_max, ops.Minimum), (x_min, ops.Maximum)):
        x = x if bound is None else b.binary(kind, *promote(b, x, bound))
    return x


@define("ops.where(condition, x1, x2)")
def _where(b: Builder, condition: Bools, x: Operand | None, y: Operand | None) -> Value:
    if x is None or y is None:
        raise UnsupportedError("the size of where(condition) depends on the data")
    return b.where(condition, *promote(b, x, y))


@define("tf.where")
def _where_of_either_version(
    b: Builder, condition: Bools, x: Operand | None, y: Operand | None
) -> Value:
    chosen = _where(b, condition, x, y)
    if condition.rank == 1 < chosen.rank:
        raise UnsupportedError("a vector condition picks rows in TensorFlow 1, and columns in 2")
    return chosen


@define("tf.compat.v1.where K.switch(condition, then_expression, else_expression)")
def _switch(b: Builder, condition: Bools, x: Operand, y: Operand) -> Value:
    """The condition covers the leading axes."""
    left, right = promote(b, x, y)
    return b.where(b.expand_dims(condition, *range(condition.rank, left.rank)), left, right)


@define("ops.select")
def _select(b: Builder, condlist: Tensors, choicelist: Any, default: Any = 0) -> Value:
    *choices, result = promote(b, *choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = b.where(condition, choice, result)
    return result


@define("ops.isclose")
def _is_close(
    b: Builder,
    x1: Operand,
    x2: Operand,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> Value:
    x, y = (as_floats(b, value) for value in promote(b, x1, x2))
    allowed = b.add(b.mul(absolute(b, y), rtol), atol)
    close = b.emit(ops.LessEqual(absolute(b, b.sub(x, y)), allowed))
    if equal_nan:
        return b.emit(ops.Or(close, b.emit(ops.And(is_nan(b, x), is_nan(b, y)))))
    return close


@define("ops.nan_to_num")
def _nan_to_num(
    b: Builder, x: Value, nan: float = 0, posinf: float | None = None, neginf: float | None = None
) -> Value:
    if not x.dtype.is_float:
        return x
    largest = float(np.finfo(x.dtype.numpy).max)
    x = b.where(is_nan(b, x), nan, x)
    x = b.where(b.equal(x, math.inf), largest if posinf is None else posinf, x)
    return b.where(b.equal(x, -math.inf), -largest if neginf is None else neginf, x)


@define(everywhere("cast") + " K.cast_to_floatx(x, dtype='float32')")
@define("tf.to_float(x, dtype='float32') tf.to_int32(x, dtype='int32')")
@define("ops.convert_to_tensor ops.array tf.convert_to_tensor(value) tf.constant(value)")
@define("K.constant(value, dtype='float32')")
def _cast(b: Builder, x: Any, dtype: DType | None = None) -> Value:
    value = as_tensor(b, x, dtype)
    return b.cast(value, dtype or value.dtype)


@define("ops.saturate_cast tf.saturate_cast(value) tf.dtypes.saturate_cast(value)")
def _saturate_cast(b: Builder, x: Value, dtype: DType) -> Value:
    (low, high), (own_low, own_high) = _limits(dtype), _limits(x.dtype)
    if x.dtype.is_float and high < own_high and float(x.dtype.numpy.type(high)) > high:
        high = float(np.nextafter(x.dtype.numpy.type(high), x.dtype.numpy.type(0)))
    x = b.maximum(x, low) if low > own_low else x
    return b.cast(b.minimum(x, high) if high < own_high else x, dtype)


def _limits(dtype: DType) -> tuple[float, float]:
    if dtype.is_float:
        return float(np.finfo(dtype.numpy).min), float(np.finfo(dtype.numpy).max)
    return np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max
