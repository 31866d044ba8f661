"""Element-wise functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas import arithmetic
from irgraph.formulas.arithmetic import (
    BINARY,
    UNARY,
    absolute,
    exp,
    is_nan,
    log,
    sign,
    sqrt,
    square,
)
from irgraph.frontends.keras.convert import addition
from irgraph.frontends.keras.convert.floats import quotient_dtype, widened
from irgraph.frontends.keras.convert.layer import Layer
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
from irgraph.frontends.keras.model import releases
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_Unary: TypeAlias = Callable[[Builder, Value], Value]
_Binary: TypeAlias = Callable[[Builder, Value, Value], Value]


def _of_floats(spellings: str, formula: _Unary) -> None:
    @define(spellings)
    def apply(b: Builder, x: Floats) -> Value:
        return formula(b, x)


def _of_numbers(spellings: str, formula: _Unary) -> None:
    @define(spellings)
    def apply(b: Builder, x: Value) -> Value:
        return formula(b, x)


def _of_two(spellings: str, formula: _Binary, dtype: DType | None = None) -> None:
    @define(spellings)
    def apply(b: Builder, x: Operand, y: Operand) -> Value:
        left, right = promote(b, x, y)
        return formula(b, b.cast(left, dtype or left.dtype), b.cast(right, dtype or left.dtype))


def _of_two_floats(spellings: str, formula: _Binary) -> None:
    @define(spellings)
    def apply(layer: Layer, x: Operand, y: Operand) -> Value:
        b, pair = layer.b, promote(layer.b, x, y)
        if layer.dialect.has(releases.WIDE_FLOATS):
            pair = [widened(b, each) for each in pair]
        return formula(b, *(as_floats(b, each) for each in pair))


@define("ops.add")
def _add(layer: Layer, x: Operand, y: Operand) -> Value:
    return addition.add(layer, *promote(layer.b, x, y))


def _sinc(b: Builder, x: Value) -> Value:
    angle = b.mul(x, math.pi)
    return b.where(b.equal(x, 0), 1, b.div(b.emit(ops.Sin(angle)), angle))


def _log_add_exp(b: Builder, x: Value, y: Value) -> Value:
    # Two infinities of one sign have no difference.
    distance = b.where(b.equal(x, y), 0, absolute(b, b.sub(x, y)))
    return b.add(b.maximum(x, y), b.emit(ops.Softplus(b.mul(distance, -1))))


def _hypot(b: Builder, x: Value, y: Value) -> Value:
    """Without squares that could overflow or vanish."""
    x, y = absolute(b, x), absolute(b, y)
    longer = b.maximum(x, y)
    ratio = b.where(b.equal(x, y), 1, b.div(b.minimum(x, y), longer))
    return b.mul(longer, sqrt(b, b.add(square(b, ratio), 1)))


def _log_add_exp2(b: Builder, x: Value, y: Value) -> Value:
    return b.div(_log_add_exp(b, b.mul(x, math.log(2)), b.mul(y, math.log(2))), math.log(2))


def _ignoring_nan(kind: type[ops.Binary]) -> _Binary:
    return lambda b, x, y: b.where(is_nan(b, x), y, b.where(is_nan(b, y), x, b.binary(kind, x, y)))


for _name in ("exp", "log", "sin", "cos", "tanh"):
    _of_floats(everywhere(_name), UNARY[_name])
for _name in ("sqrt", "rsqrt", "log1p", "expm1", "floor", "ceil", "reciprocal", "erf", "erfc"):
    _of_floats(f"ops.{_name} tf.{_name}", UNARY[_name])
for _name in ("tan", "sinh", "cosh"):
    _of_floats(f"ops.{_name} tf.{_name}", UNARY[_name])
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _of_floats(f"ops.arc{_name} tf.a{_name}", UNARY[f"a{_name}"])
for _name in ("nan", "inf", "finite"):
    _of_floats(f"ops.is{_name} tf.is_{_name}", UNARY[f"is_{_name}"])

for _spellings, _formula in {
    "K.sqrt": lambda b, x: sqrt(b, b.maximum(x, 0)),
    "ops.exp2": lambda b, x: exp(b, b.mul(x, math.log(2))),
    "ops.log2": lambda b, x: b.div(log(b, x), math.log(2)),
    "ops.log10": lambda b, x: b.div(log(b, x), math.log(10)),
    "ops.cbrt": lambda b, x: b.mul(sign(b, x), b.binary(ops.Pow, absolute(b, x), 1 / 3)),
    "ops.deg2rad": lambda b, x: b.mul(x, math.pi / 180),
    "ops.rad2deg": lambda b, x: b.mul(x, 180 / math.pi),
    "ops.sinc": _sinc,
    "ops.fabs": absolute,
    "ops.isposinf": lambda b, x: b.equal(x, math.inf),
    "ops.isneginf": lambda b, x: b.equal(x, -math.inf),
}.items():
    _of_floats(_spellings, _formula)

for _spellings, _formula in {
    everywhere("abs") + " ops.absolute": absolute,
    everywhere("sign"): sign,
    everywhere("square"): square,
    everywhere("stop_gradient") + " tf.identity": lambda b, x: x,
    "ops.copy ops.real ops.conj ops.conjugate": lambda b, x: x,
    "ops.negative tf.negative": arithmetic.negative,
    "ops.trunc": arithmetic.truncate,
    "ops.logical_not tf.logical_not": lambda b, x: UNARY["logical_not"](b, b.cast(x, DType.BOOL)),
}.items():
    _of_numbers(_spellings, _formula)

for _name in ("maximum", "minimum", "less", "less_equal", "greater", "greater_equal"):
    _of_two(everywhere(_name), BINARY[_name])

for _spellings, _pair_formula in {
    "tf.add tf.__operators__.add": BINARY["add"],
    "ops.subtract tf.subtract": BINARY["sub"],
    "ops.multiply tf.multiply tf.scalar_mul(scalar, x)": BINARY["mul"],
    "tf.floordiv tf.compat.v1.floor_div": BINARY["floor_div"],
    "ops.mod tf.mod tf.floormod": BINARY["floor_mod"],
    "ops.fmod tf.truncatemod": BINARY["truncate_mod"],
    "tf.truncatediv": BINARY["truncate_div"],
    "tf.multiply_no_nan": BINARY["mul_no_nan"],
    **{f"tf.{name}": BINARY[name] for name in ("xdivy", "xlogy", "xlog1py")},
    "ops.power tf.pow K.pow(x, a)": BINARY["pow"],
    "ops.fmax": _ignoring_nan(ops.Maximum),
    "ops.fmin": _ignoring_nan(ops.Minimum),
    "tf.squared_difference": BINARY["squared_difference"],
    everywhere("equal") + " tf.__operators__.eq(self, other)": BINARY["equal"],
    everywhere("not_equal") + " tf.__operators__.ne(self, other)": BINARY["not_equal"],
}.items():
    _of_two(_spellings, _pair_formula)

for _spellings, _pair_formula in {
    "ops.divide ops.true_divide tf.realdiv": BINARY["div"],
    "ops.divide_no_nan": BINARY["div_no_nan"],
    "ops.arctan2 tf.atan2(y, x)": BINARY["atan2"],
    "ops.hypot": _hypot,
    "ops.logaddexp": _log_add_exp,
    "ops.logaddexp2": _log_add_exp2,
    "ops.heaviside": lambda b, x, y: b.where(b.equal(x, 0), y, b.maximum(sign(b, x), 0)),
}.items():
    _of_two_floats(_spellings, _pair_formula)

for _name, _as in (("and", "logical_and"), ("or", "logical_or"), ("xor", "not_equal")):
    _of_two(f"ops.logical_{_name} tf.logical_{_name}", BINARY[_as], DType.BOOL)


def _true_division(formula: _Binary) -> _Binary:
    def divide(b: Builder, x: Value, y: Value) -> Value:
        dtype = quotient_dtype(x.dtype)
        return formula(b, b.cast(x, dtype), b.cast(y, dtype))

    return divide


_of_two("tf.divide tf.truediv", _true_division(BINARY["div"]))
_of_two("tf.divide_no_nan", _true_division(BINARY["div_no_nan"]))


@define("ops.floor_divide")
def _floor_divide(layer: Layer, x1: Operand, x2: Operand) -> Value:
    b = layer.b
    x, y = promote(b, x1, x2)
    if not x.dtype.is_float or not layer.dialect.has(releases.EXACT_FLOOR_DIVIDE):
        return b.binary(ops.FloorDiv, x, y)
    rest = BINARY["truncate_mod"](b, x, y)
    opposed = b.cast(b.less(b.mul(rest, sign(b, y)), 0), x.dtype)
    whole = b.emit(ops.Round(b.sub(b.div(b.sub(x, rest), y), opposed)))
    return b.where(b.equal(y, 0), b.div(x, y), whole)


@define("tf.add_n")
def _add_all(b: Builder, inputs: Tensors) -> Value:
    return reduce(b.add, inputs)


@define(everywhere("round"))
def _round(b: Builder, x: Value, decimals: int = 0) -> Value:
    if decimals == 0:
        return UNARY["round"](b, x)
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
    if result.dtype.is_float and not promote(b, *choicelist)[0].dtype.is_float:
        # As in NumPy, integers beside a Python float become float64.
        *choices, result = promote(b, *choicelist, as_tensor(b, default, DType.F64))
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
    x, y = promote(b, x1, x2)
    if not x.dtype.is_float:
        return b.equal(x, y)
    distance = absolute(b, b.sub(x, y))
    near = b.emit(ops.LessEqual(distance, b.add(b.mul(absolute(b, y), rtol), atol)))
    close = b.emit(ops.Or(b.equal(x, y), b.emit(ops.And(near, b.less(distance, math.inf)))))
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
