"""Element-wise functions, under the names that TensorFlow and TFLite give them."""

from __future__ import annotations

import math
from collections.abc import Callable

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder, Operand

_WIDEST_POWER = 62


def emitting(kind: Callable[..., ops.Elementwise], *attributes: float) -> Callable[..., Value]:
    """The formula that is one op."""
    return lambda b, *operands: b.emit(kind(*operands, *attributes))


absolute, exp, log, log1p, negative, sign, sqrt = map(
    emitting, (ops.Abs, ops.Exp, ops.Log, ops.Log1p, ops.Neg, ops.Sign, ops.Sqrt)
)


def square(b: Builder, x: Value) -> Value:
    return b.mul(x, x)


def not_equal(b: Builder, x: Value, y: Operand) -> Value:
    return b.emit(ops.Not(b.equal(x, y)))


def is_nan(b: Builder, x: Value) -> Value:
    return not_equal(b, x, x)


def truncate(b: Builder, x: Value) -> Value:
    """Round towards zero."""
    return b.mul(sign(b, x), b.emit(ops.Floor(absolute(b, x)))) if x.dtype.is_float else x


def shifted(b: Builder, x: Value, places: Value, to_left: bool) -> Value:
    """The bits of x, moved by arithmetic, since ONNX shifts only unsigned numbers."""
    if x.dtype is DType.U64:
        raise UnsupportedError("shifts of uint64 are not supported")
    count = b.minimum(b.maximum(b.cast(places, DType.I64), 0), x.dtype.bits - 1)
    powers = b.constant([2**power for power in range(_WIDEST_POWER + 1)], DType.I64)
    first = b.minimum(count, _WIDEST_POWER)
    y = b.cast(x, DType.I64)
    for part in [first, b.sub(count, first)] if x.dtype is DType.I64 else [first]:
        y = b.binary(ops.Mul if to_left else ops.FloorDiv, y, b.emit(ops.Gather(powers, part)))
    return b.cast(y, x.dtype)


def _rounding(kind: type[ops.Unary]) -> Callable[[Builder, Value], Value]:
    return lambda b, x: b.emit(kind(x)) if x.dtype.is_float else x


def _asinh(b: Builder, x: Value) -> Value:
    # log(|x| + sqrt(x * x + 1)), arranged so that nothing cancels near 0 or overflows far from it.
    size = absolute(b, x)
    inverse = b.div(1, size)
    excess = b.div(size, b.add(sqrt(b, b.add(square(b, inverse), 1)), inverse))
    return b.mul(sign(b, x), log1p(b, b.add(size, excess)))


def _acosh(b: Builder, x: Value) -> Value:
    above = b.sub(x, 1)
    return log1p(b, b.add(above, b.mul(sqrt(b, above), sqrt(b, b.add(x, 1)))))


def _truncated_remainder(b: Builder, x: Value, y: Value) -> Value:
    if not x.dtype.is_float:
        return b.sub(x, b.mul(b.div(x, y), y))
    return b.mul(sign(b, x), b.emit(ops.Mod(absolute(b, x), absolute(b, y))))


def _relu6(b: Builder, x: Value) -> Value:
    return b.emit(ops.Clip(x, 0.0, 6.0)) if x.dtype.is_float else b.minimum(b.maximum(x, 0), 6)


def _power(b: Builder, x: Value, y: Value) -> Value:
    return square(b, x) if y.rank == 0 and ops.constant_scalar(y) == 2 else b.binary(ops.Pow, x, y)


def _unless_zero(b: Builder, guard: Value, result: Value) -> Value:
    return b.where(b.equal(guard, 0), 0, result)


UNARY: dict[str, Callable[[Builder, Value], Value]] = {
    **{kind.mnemonic: emitting(kind) for kind in (ops.Sin, ops.Cos, ops.Tan, ops.Rsqrt, ops.Erf)},
    **{kind.mnemonic: emitting(kind) for kind in (ops.Sinh, ops.Cosh, ops.Tanh, ops.Expm1)},
    **{kind.mnemonic: emitting(kind) for kind in (ops.Asin, ops.Acos, ops.Atan, ops.Sigmoid)},
    **{kind.mnemonic: emitting(kind) for kind in (ops.Elu, ops.Selu, ops.Softplus, ops.Softsign)},
    **{kind.mnemonic: _rounding(kind) for kind in (ops.Floor, ops.Ceil, ops.Round)},
    "abs": absolute,
    "acosh": _acosh,
    "asinh": _asinh,
    "atanh": lambda b, x: b.mul(b.sub(log1p(b, x), log1p(b, negative(b, x))), 0.5),
    "erfc": emitting(ops.Erfc),
    "exp": exp,
    "is_finite": lambda b, x: b.less(absolute(b, x), math.inf),
    "is_inf": lambda b, x: b.equal(absolute(b, x), math.inf),
    "is_nan": is_nan,
    "log": log,
    "log1p": log1p,
    "logical_not": emitting(ops.Not),
    "neg": negative,
    "reciprocal": lambda b, x: b.div(1, x),
    "relu": lambda b, x: b.emit(ops.Relu(x)) if x.dtype.is_float else b.maximum(x, 0),
    "relu6": _relu6,
    "sign": sign,
    "sqrt": sqrt,
    "square": square,
}

BINARY: dict[str, Callable[[Builder, Value, Value], Value]] = {
    **{kind.mnemonic: emitting(kind) for kind in (ops.Add, ops.Sub, ops.Mul, ops.Div)},
    **{kind.mnemonic: emitting(kind) for kind in (ops.Maximum, ops.Minimum, ops.FloorDiv)},
    **{kind.mnemonic: emitting(kind) for kind in (ops.Equal, ops.Less, ops.LessEqual, ops.Atan2)},
    "div_no_nan": lambda b, x, y: _unless_zero(b, y, b.div(x, y)),
    "floor_mod": emitting(ops.Mod),
    "greater": lambda b, x, y: b.less(y, x),
    "greater_equal": lambda b, x, y: b.emit(ops.LessEqual(y, x)),
    "logical_and": emitting(ops.And),
    "logical_or": emitting(ops.Or),
    "mul_no_nan": lambda b, x, y: _unless_zero(b, y, b.mul(x, y)),
    "not_equal": not_equal,
    "pow": _power,
    "squared_difference": lambda b, x, y: square(b, b.sub(x, y)),
    "truncate_div": lambda b, x, y: truncate(b, b.div(x, y)),
    "truncate_mod": _truncated_remainder,
    "xdivy": lambda b, x, y: _unless_zero(b, x, b.div(x, y)),
    "xlog1py": lambda b, x, y: _unless_zero(b, x, b.mul(x, log1p(b, y))),
    "xlogy": lambda b, x, y: _unless_zero(b, x, b.mul(x, log(b, y))),
}
