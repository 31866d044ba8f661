"""Arithmetic, comparisons and activations."""

from __future__ import annotations

from collections.abc import Collection

from irgraph import ops
from irgraph.backends.caffe2.emitter import Emitter
from irgraph.backends.caffe2.net import DATA_TYPES, Blob
from irgraph.backends.caffe2.ops.movement import broadcast
from irgraph.backends.caffe2.table import ANY, FLOAT, FLOATS, NUMBERS, emits, emits_matched
from irgraph.ir.graph import Value
from irgraph.ir.op import Op
from irgraph.ir.types import DType

_BOOLEAN = frozenset({DType.BOOL})
_DOUBLE = frozenset({DType.F64})
_INTEGERS = NUMBERS - FLOATS


def _tensor_and_scalar(op: ops.Binary) -> tuple[Value, float] | None:
    """The operands of a commutative op, if one is a number that leaves the other's shape alone."""
    for tensor, other in ((op.x, op.y), (op.y, op.x)):
        if other.rank <= tensor.rank and (number := ops.constant_scalar(other)) is not None:
            return tensor, number
    return None


def _with_scalar(kind: type[ops.Binary], operator: str, argument: str, **others: float) -> None:
    @emits_matched(kind, _tensor_and_scalar)
    def write(op: ops.Binary, e: Emitter, operands: tuple[Value, float]) -> Blob:
        return e.op(operator, operands[0], **{argument: operands[1]}, **others)


def _directly(kind: type[Op], operator: str, dtypes: Collection[DType] = FLOAT) -> None:
    emits(kind, dtypes=dtypes)(lambda op, e: e.op(operator, *op.operands))


def _on_equal_shapes(kind: type[Op], operator: str, dtypes: Collection[DType] = FLOAT) -> None:
    """For operators that do not broadcast. Some of them would read past an operand's end."""

    @emits(kind, dtypes=dtypes)
    def write(op: Op, e: Emitter) -> Blob:
        return e.op(operator, *(broadcast(e, value, e.result.shape) for value in op.operands))


def _through_aten(kind: type[Op], dtypes: Collection[DType]) -> None:
    emits(kind, dtypes=dtypes)(lambda op, e: e.aten(kind.mnemonic, *op.operands))


# Without its other bound, Clip would turn an infinity into the largest finite number.
_with_scalar(ops.Maximum, "Clip", "min", max=float("inf"))
_with_scalar(ops.Minimum, "Clip", "max", min=float("-inf"))
_with_scalar(ops.Mul, "Scale", "scale")


@emits(ops.Pow, when=lambda op: op.y.rank <= op.x.rank and ops.constant_scalar(op.y) is not None)
def _power_of_scalar(op: ops.Pow, e: Emitter) -> Blob:
    exponent = ops.constant_scalar(op.y) or 0.0
    return e.op("Sqr", op.x) if exponent == 2 else e.op("Pow", op.x, exponent=exponent)


_ROUNDING = (ops.Floor, ops.Ceil)
_CIRCULAR = (ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan)
_EXPONENTIAL = (ops.Exp, ops.Log, ops.Log1p, ops.Sinh, ops.Cosh, ops.Tanh, ops.Sigmoid, ops.Erf)
for _kind in (ops.Abs, ops.Rsqrt, ops.Relu, *_ROUNDING, *_CIRCULAR, *_EXPONENTIAL):
    _directly(_kind, _kind.__name__)
    _through_aten(_kind, _DOUBLE)
# Softplus is missing on purpose: Caffe2's overflows from 89 on.
for _activation in (ops.Selu, ops.Swish, ops.Softsign, ops.Mish):
    _directly(_activation, _activation.__name__)
for _numeric in (ops.Add, ops.Sub, ops.Mul):
    _directly(_numeric, _numeric.__name__, NUMBERS)
for _logical in (ops.And, ops.Or, ops.Not):
    _directly(_logical, _logical.__name__, _BOOLEAN)
_directly(ops.Sign, "Sign", _INTEGERS)
for _bitwise in (ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor):
    _directly(_bitwise, _bitwise.__name__, _INTEGERS)
_directly(ops.Neg, "Negative", NUMBERS)
_directly(ops.Sqrt, "Sqrt", FLOATS)
_directly(ops.Equal, "EQ", NUMBERS | _BOOLEAN)
_directly(ops.Less, "LT", NUMBERS | _BOOLEAN)
_directly(ops.LessEqual, "LE", NUMBERS | _BOOLEAN)
_on_equal_shapes(ops.Pow, "Pow")
_on_equal_shapes(ops.Where, "Where", NUMBERS | _BOOLEAN)
_through_aten(ops.Round, FLOATS)
emits(ops.Mod, dtypes=FLOATS)(lambda op, e: e.aten("remainder", *op.operands))
_through_aten(ops.Pow, NUMBERS)
for _double in (ops.Maximum, ops.Minimum, ops.Expm1):
    _through_aten(_double, _DOUBLE)


@emits(ops.Div, dtypes=NUMBERS)
def _div(op: ops.Div, e: Emitter) -> Blob:
    """A dividend that Caffe2 broadcasts is multiplied by a reciprocal: 41 / 41 is less than 1."""
    is_exact = not op.x.dtype.is_float or ops.constant_scalar(op.x) == 1
    return e.op("Div", op.x if is_exact else broadcast(e, op.x, e.result.shape), op.y)


@emits(ops.Sign, dtypes=FLOATS)
def _sign(op: ops.Sign, e: Emitter) -> Blob:
    """Caffe2's makes 0 of NaN."""
    return e.op("Where", e.op("EQ", op.x, op.x), e.op("Sign", op.x), op.x)


@emits(ops.Abs, dtypes=_INTEGERS)
def _integer_abs(op: ops.Abs, e: Emitter) -> Blob:
    return e.op("Mul", op.x, e.op("Sign", op.x))


@emits(ops.Cast, dtypes=ANY)
def _cast(op: ops.Cast, e: Emitter) -> Blob:
    return e.op("Cast", op.x, to=DATA_TYPES[op.dtype])


@emits(ops.Clip, when=lambda op: op.low <= op.high)
def _clip(op: ops.Clip, e: Emitter) -> Blob:
    return e.op("Clip", op.x, min=float(op.low), max=float(op.high))


@emits(ops.LeakyRelu, ops.Elu, ops.HardSigmoid)
def _with_factors(op: ops.Unary, e: Emitter) -> Blob:
    factors = {name: float(factor) for name, factor in op.attributes.items()}
    return e.op(type(op).__name__, op.x, **factors)


@emits(ops.Gelu)
def _gelu(op: ops.Gelu, e: Emitter) -> Blob:
    return e.op("Gelu", op.x, fast_gelu=op.approximate)


def _slope_order(op: ops.PRelu) -> str | None:
    """The order in which the slopes are one for each channel, or one for all."""
    sizes = (1,) * (op.x.rank - op.slope.rank) + op.slope.shape
    varying = {axis for axis, size in enumerate(sizes) if size != 1}
    if not 2 <= op.x.rank <= 5:
        return None
    return "NCHW" if varying <= {1} else "NHWC" if varying == {op.x.rank - 1} else None


@emits_matched(ops.PRelu, _slope_order)
def _prelu(op: ops.PRelu, e: Emitter, order: str) -> Blob:
    return e.op("PRelu", op.x, op.slope, order=order)
