"""Arithmetic and activations."""

from __future__ import annotations

from collections.abc import Set

from irgraph import ops
from irgraph.backends.onnx.emitter import Emitter
from irgraph.backends.onnx.schema import OPSETS, Wire
from irgraph.backends.onnx.table import ANY, FLOATS, NUMBERS, REALS, emits, since
from irgraph.ir.graph import Value
from irgraph.ir.op import Op
from irgraph.ir.types import DType


def _plain(dtypes: Set[DType], *kinds: type[Op], name: str = "", versions: range = OPSETS) -> None:
    """Ops that ONNX has under the same name, or under `name`. Their attributes are floats."""

    @emits(*kinds, dtypes=dtypes, versions=versions)
    def write(op: Op, e: Emitter) -> Wire:
        attributes = {key: float(value) for key, value in op.attributes.items()}
        return e.op(name or type(op).__name__, *op.operands, **attributes)


def _has_tiny_term(op: ops.Binary) -> bool:
    """ONNX Runtime drops an Add or Sub whose constant would be 0 as a float32."""
    return any(0 < abs(ops.constant_scalar(term) or 0) < 1e-37 for term in op.operands)


@emits(ops.Add, ops.Sub, dtypes={DType.F64}, when=_has_tiny_term)
def _sum(op: ops.Add | ops.Sub, e: Emitter) -> Wire:
    return e.op("Sum", op.x, op.y if isinstance(op, ops.Add) else e.op("Neg", op.y))


def _scaled(op: Op | None) -> Value | None:
    """What an op multiplies or divides by one number."""
    if isinstance(op, ops.Mul | ops.Div) and ops.constant_scalar(op.y) is not None:
        return op.x
    return op.y if isinstance(op, ops.Mul) and ops.constant_scalar(op.x) is not None else None


def _scales_twice(op: ops.Mul | ops.Div) -> bool:
    """ONNX Runtime fuses such a scale into a product, and then drops the first, which is needed."""
    x = _scaled(op)
    if x is None or _scaled(x.producer(Op)) is None:
        return False
    return any(isinstance(user.op, ops.MatMul | ops.Dense) for user in x.users)


@emits(ops.Mul, ops.Div, dtypes=REALS, when=_scales_twice)
def _second_scale(op: ops.Mul | ops.Div, e: Emitter) -> Wire:
    # A Sum of one term keeps the two apart. An Identity would be removed.
    return e.op(
        type(op).__name__, *(e.op("Sum", x) if x is _scaled(op) else x for x in op.operands)
    )


_plain(NUMBERS, ops.Neg, ops.Abs, ops.Sign, ops.Add, ops.Sub, ops.Mul, ops.Pow, ops.Less)
_plain(NUMBERS, ops.MatMul, ops.Where)
_plain(NUMBERS, ops.Maximum, name="Max")
_plain(NUMBERS, ops.Minimum, name="Min")
_plain(NUMBERS, ops.LessEqual, name="LessOrEqual")
_plain(NUMBERS - REALS, ops.Mod)
_plain(NUMBERS | {DType.BOOL}, ops.Equal)
_plain(NUMBERS - REALS, ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor, versions=since(18))
_plain({DType.F32}, ops.Determinant, name="Det")
_plain({DType.BOOL}, ops.Not, ops.And, ops.Or)
_plain(REALS, ops.Floor, ops.Ceil, ops.Round, ops.Sqrt, ops.Exp, ops.Log, ops.Sin, ops.Cos)
_plain(REALS, ops.Tanh, ops.Relu, ops.Sigmoid)
_plain(FLOATS, ops.Tan, ops.Asin, ops.Acos, ops.Atan, ops.Sinh, ops.Cosh, ops.Erf)
_plain(FLOATS, ops.LeakyRelu, ops.PRelu, ops.Elu, ops.Selu)
_plain(FLOATS, ops.Softsign)
_plain({DType.F32}, ops.Softplus)  # That of float16 overflows.
_plain(FLOATS, ops.HardSwish, versions=since(14))
_plain(FLOATS, ops.Mish, versions=since(18))


@emits(ops.Div, dtypes=NUMBERS)
def _divide(op: ops.Div, e: Emitter) -> Wire:
    if op.x.dtype.is_integer and ops.constant_scalar(op.x) == 1:
        return e.integer_reciprocal(op.y, op.x.dtype, op.x.rank)
    return e.op("Div", op.x, op.y)


@emits(ops.Mod, dtypes=REALS)
def _float_remainder(op: ops.Mod, e: Emitter) -> Wire:
    """ONNX's has the sign of x."""
    rest, zero = e.op("Mod", op.x, op.y, fmod=1), e.literal(0, op.x.dtype)
    opposed = e.op("Less", e.op("Mul", rest, e.op("Sign", op.y)), zero)
    return e.op("Where", opposed, e.op("Add", rest, op.y), rest)


@emits(ops.Cast, dtypes=ANY)
def _cast(op: ops.Cast, e: Emitter) -> Wire:
    return e.cast(op.x, op.dtype)


@emits(ops.Gelu, versions=since(20))
def _gelu(op: ops.Gelu, e: Emitter) -> Wire:
    return e.op("Gelu", op.x, approximate="tanh" if op.approximate else "none")


@emits(ops.HardSigmoid)
def _hard_sigmoid(op: ops.HardSigmoid, e: Emitter) -> Wire:
    gate = e.op("HardSigmoid", op.x, alpha=float(op.alpha), beta=float(op.beta))
    # OpenCV takes any product with a HardSigmoid for a HardSwish, unless a node stands between.
    products = (user.op for user in e.node.result.users if isinstance(user.op, ops.Mul))
    gates_another = any(op.x not in product.operands for product in products)
    return e.op("Identity", gate) if gates_another else gate


@emits(ops.Clip, dtypes=REALS)
def _clip(op: ops.Clip, e: Emitter) -> Wire:
    # A bound that is left out is the largest finite number, which would change an infinity.
    return e.op("Clip", op.x, e.literal(op.low, op.x.dtype), e.literal(op.high, op.x.dtype))


@emits(
    ops.FakeQuant,
    dtypes={DType.F32},
    when=lambda op: op.low <= op.zero_point <= op.high <= min(op.low, 0) + 255,
    versions=range(28),  # ONNX Runtime has no QuantizeLinear for the newest.
)
def _fake_quant(op: ops.FakeQuant, e: Emitter) -> Wire:
    # QuantizeLinear rounds ties to even and knows no narrow range, so it is given numbers that
    # are already on the grid. The pair stays, to tell a quantising runtime the scale.
    grid = e.literal(op.scale, DType.F32), e.literal(op.zero_point - min(op.low, 0), DType.U8)
    # ONNX Runtime would fuse a dequantised matrix into a product that also rounds the other side.
    guard = (0,) if op.x.rank == 2 and ops.all_constant(op.x) else ()
    steps = e.op("QuantizeLinear", e.unsqueeze(e.decomposed(op), *guard), *grid)
    return e.squeeze(e.op("DequantizeLinear", steps, *grid), *guard)
