"""Arithmetic and activations."""

from __future__ import annotations

import math
from collections.abc import Set

from irgraph import ops
from irgraph.backends.onnx.schema import OPSETS, Wire
from irgraph.backends.onnx.table import ANY, FLOATS, NUMBERS, REALS, spells
from irgraph.backends.onnx.writer import Writer
from irgraph.ir.op import Op
from irgraph.ir.types import DType


def _plain(dtypes: Set[DType], *kinds: type[Op], name: str = "", since: int = OPSETS[0]) -> None:
    """Ops that ONNX has under the same name, or under `name`. Their attributes are floats."""

    @spells(*kinds, dtypes=dtypes, since=since)
    def write(op: Op, w: Writer) -> Wire:
        attributes = {key: float(value) for key, value in op.attributes.items()}
        return w.node(name or type(op).__name__, *op.operands, **attributes)


_plain(NUMBERS, ops.Neg, ops.Abs, ops.Sign, ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Pow, ops.Less)
_plain(NUMBERS, ops.MatMul, ops.Where)
_plain(NUMBERS, ops.Maximum, name="Max")
_plain(NUMBERS, ops.Minimum, name="Min")
_plain(NUMBERS, ops.LessEqual, name="LessOrEqual")
_plain(NUMBERS - REALS, ops.Mod)
_plain(NUMBERS | {DType.BOOL}, ops.Equal)
_plain({DType.BOOL}, ops.Not, ops.And, ops.Or)
_plain(REALS, ops.Floor, ops.Ceil, ops.Round, ops.Sqrt, ops.Exp, ops.Log, ops.Sin, ops.Cos)
_plain(REALS, ops.Tanh, ops.Relu, ops.Sigmoid)
_plain(FLOATS, ops.Tan, ops.Asin, ops.Acos, ops.Atan, ops.Sinh, ops.Cosh, ops.Erf)
_plain(FLOATS, ops.LeakyRelu, ops.PRelu, ops.Elu, ops.Selu)
_plain(FLOATS, ops.Softplus, ops.Softsign)
_plain(FLOATS, ops.HardSwish, since=14)
_plain(FLOATS, ops.Mish, since=18)


@spells(ops.Cast, dtypes=ANY)
def _cast(op: ops.Cast, w: Writer) -> Wire:
    return w.cast(op.x, op.dtype)


@spells(ops.Gelu, dtypes=FLOATS, since=20)
def _gelu(op: ops.Gelu, w: Writer) -> Wire:
    return w.node("Gelu", op.x, approximate="tanh" if op.approximate else "none")


@spells(ops.HardSigmoid, dtypes=FLOATS)
def _hard_sigmoid(op: ops.HardSigmoid, w: Writer) -> Wire:
    gate = w.node("HardSigmoid", op.x, alpha=float(op.alpha), beta=float(op.beta))
    # OpenCV takes any product with a HardSigmoid for a HardSwish, unless a node stands between.
    products = (user.op for user in w.current.result.users if isinstance(user.op, ops.Mul))
    gates_another = any(op.x not in product.operands for product in products)
    return w.node("Identity", gate) if gates_another else gate


@spells(ops.Clip, dtypes=REALS)
def _clip(op: ops.Clip, w: Writer) -> Wire:
    low = None if op.low == -math.inf else w.literal(op.low, op.x.dtype)
    high = None if op.high == math.inf else w.literal(op.high, op.x.dtype)
    return w.node("Clip", op.x, low, high)


def _has_no_pair(op: ops.FakeQuant, opset: int) -> str | None:
    if opset >= 28:
        return "ONNX Runtime has no QuantizeLinear for this opset"
    fits = 0 <= op.low <= op.zero_point <= op.high <= 255
    return None if fits else "QuantizeLinear holds only a byte"


@spells(ops.FakeQuant, dtypes={DType.F32}, unless=_has_no_pair)
def _fake_quant(op: ops.FakeQuant, w: Writer) -> Wire:
    # QuantizeLinear rounds ties to even and knows no narrow range, so it is given numbers that
    # are already on the grid. The pair stays, to tell a quantising runtime the scale.
    grid = w.literal(op.scale, DType.F32), w.literal(op.zero_point, DType.U8)
    # ONNX Runtime would fuse a dequantised matrix into a product that also rounds the other side.
    guard = (0,) if op.x.rank == 2 and ops.all_constant(op.x) else ()
    steps = w.node("QuantizeLinear", w.unsqueeze(w.decomposed(op), *guard), *grid)
    return w.squeeze(w.node("DequantizeLinear", steps, *grid), *guard)
