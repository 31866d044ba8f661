"""Element-wise ops, reductions and products."""

from __future__ import annotations

import math
import string

from irgraph import ops
from irgraph.backends.common.sizes import may_be_empty
from irgraph.backends.pytorch.emitter import Emitter
from irgraph.backends.pytorch.ops.movement import dropping_axes
from irgraph.backends.pytorch.syntax import as_tuple, call, grouped, number, torch_dtype
from irgraph.backends.pytorch.table import ANY, FULL_FLOATS, emits
from irgraph.ir import dims
from irgraph.ir.graph import Value
from irgraph.ir.op import Op
from irgraph.ir.types import DType

_TORCH_FUNCTIONS = (
    *(ops.Abs, ops.Floor, ops.Ceil, ops.Round, ops.Sqrt, ops.Rsqrt, ops.Erf, ops.Erfc),
    *(ops.Exp, ops.Expm1, ops.Log, ops.Log1p, ops.Sigmoid),
    *(ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan, ops.Sinh, ops.Cosh, ops.Tanh),
)
_UNARY: dict[type[Op], str] = {
    **{kind: f"torch.{kind.mnemonic}({{}})" for kind in _TORCH_FUNCTIONS},
    ops.Neg: "-{}",
    ops.Not: "~{}",
    ops.Relu: "F.relu({})",
    ops.Selu: "F.selu({})",
    ops.Swish: "F.silu({})",
    ops.HardSwish: "F.hardswish({})",
    ops.Softplus: "F.softplus({})",
    ops.Softsign: "F.softsign({})",
    ops.Mish: "F.mish({})",
}
_OPERATORS: dict[type[Op], str] = {
    ops.Add: "+",
    ops.Sub: "-",
    ops.Mul: "*",
    ops.Div: "/",
    ops.FloorDiv: "//",
    ops.Mod: "%",
    ops.Pow: "**",
    ops.Equal: "==",
    ops.Less: "<",
    ops.LessEqual: "<=",
    ops.And: "&",
    ops.Or: "|",
    ops.BitwiseAnd: "&",
    ops.BitwiseOr: "|",
    ops.BitwiseXor: "^",
}
_MIRRORED = {"==": "==", "<": ">", "<=": ">=", "&": "&", "|": "|"}
_METHODS = {"==": "eq", "<": "lt", "<=": "le"}
_CASTS = {DType.F32: "float", DType.I32: "int", DType.I64: "long", DType.BOOL: "bool"}
_REDUCTIONS: dict[type[Op], str] = {
    ops.ReduceSum: "sum",
    ops.ReduceMean: "mean",
    ops.ReduceMax: "amax",
    ops.ReduceMin: "amin",
}


@emits(*_UNARY)
def _unary(op: ops.Unary, e: Emitter) -> str:
    return _UNARY[type(op)].format(e[op.x])


@emits(ops.Sign)
def _sign(op: ops.Sign, e: Emitter) -> str:
    """PyTorch's makes 0 of NaN."""
    x = e[op.x]
    return f"torch.where({x}.isnan(), {x}, {x}.sign())" if op.x.dtype.is_float else f"{x}.sign()"


@emits(ops.Cast, dtypes=ANY)
def _cast(op: ops.Cast, e: Emitter) -> str:
    method = f"{_CASTS[op.dtype]}()" if op.dtype in _CASTS else f"to({torch_dtype(op.dtype)})"
    return f"{e[op.x]}.{method}"


@emits(ops.Clip)
def _clip(op: ops.Clip, e: Emitter) -> str:
    if (op.low, op.high) == (0, 6):
        return f"F.relu6({e[op.x]})"
    high = None if op.high == math.inf else number(op.high, op.x.dtype)
    low = None if op.low == -math.inf and high else number(op.low, op.x.dtype)
    return call(f"{e[op.x]}.clamp", min=low, max=high)


@emits(ops.LeakyRelu, ops.Elu)
def _with_alpha(op: ops.LeakyRelu | ops.Elu, e: Emitter) -> str:
    return call(f"F.{op.mnemonic}", e[op.x], number(op.alpha, op.x.dtype))


@emits(ops.HardSigmoid)
def _hard_sigmoid(op: ops.HardSigmoid, e: Emitter) -> str:
    alpha, beta = (number(value, op.x.dtype) for value in (op.alpha, op.beta))
    if (alpha, beta) == (number(1 / 6, op.x.dtype), "0.5"):
        return f"F.hardsigmoid({e[op.x]})"
    return f"({alpha} * {e[op.x]} + {beta}).clamp(0, 1)"


@emits(ops.Gelu)
def _gelu(op: ops.Gelu, e: Emitter) -> str:
    return call("F.gelu", e[op.x], approximate='"tanh"' if op.approximate else None)


@emits(ops.FakeQuant)
def _fake_quant(op: ops.FakeQuant, e: Emitter) -> str:
    return e.helper("fake_quantize", e[op.x], number(op.scale), op.zero_point, op.low, op.high)


def _pair(x: Value, y: Value, e: Emitter, *others: Value) -> tuple[str, str]:
    """Two operands, of which at most one is a Python number: the other decides the dtype."""
    if right := e.literal(y, x, *others):
        return e[x], right
    return e.literal(x, y, *others) or e[x], e[y]


@emits(*_OPERATORS)
def _operator(op: ops.Binary, e: Emitter) -> str:
    symbol = _OPERATORS[type(op)]
    if symbol == "/" and not op.x.dtype.is_float:
        return call("torch.div", e[op.x], e.literal(op.y, op.x) or e[op.y], rounding_mode='"trunc"')
    left, right = _pair(op.x, op.y, e)
    if symbol in ("/", "//") and op.x.dtype.is_float:
        # A number over a tensor would be a product with its reciprocal, and 41 / 41 less than 1.
        of_number = left == e.literal(op.x, op.y) and ops.constant_scalar(op.x) != 1
        ratio = call("torch.div", left, right) if of_number else f"{grouped(left)} / {right}"
        return ratio if symbol == "/" else f"torch.floor({ratio})"  # Python's 1 // 0.1 is 9.
    if symbol in _MIRRORED and left == e.literal(op.x, op.y):
        left, symbol, right = right, _MIRRORED[symbol], left
    if symbol in _METHODS and right in (left, "True", "False"):
        return f"{left}.{_METHODS[symbol]}({right})"  # As an operator, linters take it for a slip.
    if symbol == "**":
        return f"torch.pow({left}, {right})"
    return f"{grouped(left)} {symbol} {right}"


@emits(ops.Maximum, ops.Minimum)
def _extremum(op: ops.Maximum | ops.Minimum, e: Emitter) -> str:
    for x, bound in ((op.x, op.y), (op.y, op.x)):
        if literal := e.literal(bound, x):
            return f"{e[x]}.clamp({'min' if isinstance(op, ops.Maximum) else 'max'}={literal})"
    return call(f"torch.{op.mnemonic}", e[op.x], e[op.y])


@emits(ops.Atan2, ops.MatMul)
def _binary_function(op: ops.Atan2 | ops.MatMul, e: Emitter) -> str:
    return call(f"torch.{op.mnemonic}", e[op.x], e[op.y])


@emits(ops.Where)
def _where(op: ops.Where, e: Emitter) -> str:
    return call("torch.where", e[op.condition], *_pair(op.x, op.y, e, op.condition))


@emits(ops.Einsum, when=lambda op: op.values[0].dtype.is_float)  # It would widen integers.
def _einsum(op: ops.Einsum, e: Emitter) -> str:
    equation, letters = op.equation, dict.fromkeys(filter(str.isalpha, op.equation))
    if not equation.isascii():
        renamed = zip(map(ord, letters), string.ascii_letters, strict=False)
        equation = equation.translate(dict(renamed))
    return call("torch.einsum", f'"{equation}"', *(e[value] for value in op.values))


def _narrow_integers(x: Value) -> str | None:
    """The `dtype` option that stops PyTorch from accumulating integers into int64."""
    return None if x.dtype.is_float or x.dtype is DType.I64 else torch_dtype(x.dtype)


def _is_pool(op: ops.Reduce) -> bool:
    """Over an image or a sequence, where it may fail without cells, as the other pools do."""
    is_spatial = all(op.x.type.axes[axis] in "DHWT" for axis in op.axes)
    return is_spatial and dims.always_at_most(1, op.count)


@emits(ops.ReduceSum)
@emits(ops.ReduceMax, ops.ReduceMin, when=lambda op: op.has_elements or _is_pool(op))
@emits(ops.ReduceMean, when=lambda op: op.x.dtype.is_float)
def _reduce(op: ops.Reduce, e: Emitter) -> None:
    result, keepdim = dropping_axes(e.node.result, op.axes)
    axes = as_tuple(op.axes) if len(op.axes) > 1 else op.axes[0]
    dtype = _narrow_integers(op.x) if isinstance(op, ops.ReduceSum) else None
    method = f"{e[op.x]}.{_REDUCTIONS[type(op)]}"
    e.bind(result, call(method, dim=axes, keepdim=keepdim or None, dtype=dtype))


@emits(ops.ReduceProd)
def _product(op: ops.ReduceProd, e: Emitter) -> str:
    steps = (
        call(".prod", dim=axis, keepdim=True, dtype=_narrow_integers(op.x)) for axis in op.axes
    )
    return e[op.x] + "".join(steps)


@emits(ops.ArgMax, ops.ArgMin)
def _position(op: ops.ArgMax | ops.ArgMin, e: Emitter) -> None:
    result, keepdim = dropping_axes(e.node.result, [op.axis])
    method = f"{e[op.x]}.{type(op).__name__.lower()}"
    e.bind(result, call(method, dim=op.axis, keepdim=keepdim or None))


@emits(ops.Softmax, ops.LogSoftmax)
def _softmax(op: ops.Softmax | ops.LogSoftmax, e: Emitter) -> str:
    return call(f"F.{op.mnemonic}", e[op.x], dim=op.axis)


@emits(ops.CumSum, when=lambda op: not (op.exclusive or op.reverse))
def _cumsum(op: ops.CumSum, e: Emitter) -> str:
    return call(f"{e[op.x]}.cumsum", dim=op.axis, dtype=_narrow_integers(op.x))


@emits(ops.TopK)
def _top_k(op: ops.TopK, e: Emitter) -> None:
    values, indices = e.node.results
    targets = e.variable(values, e.part("values")), e.variable(indices, e.part("indices"))
    e.statement(targets, e.helper("top_k", e[op.x], e.size(op.k)))


@emits(ops.Fourier, dtypes=FULL_FLOATS)
def _fourier(op: ops.Fourier, e: Emitter) -> None:
    signal = e[op.real]
    if op.imaginary is not None:
        signal = call("torch.complex", signal, e[op.imaginary])
    function = "torch.fft.ifft" if op.inverse else "torch.fft.fft"
    if may_be_empty(*op.real.shape[:-1]):  # MKL rejects an empty batch.
        signal = e.step(signal) if op.imaginary else signal
        spectrum = e.step(f"{call(function, signal)} if {signal}.numel() else {signal} + 0j")
    else:
        spectrum = e.step(call(function, signal))
    for value, part in zip(e.node.results, ("real", "imag"), strict=True):
        e.statement([e.variable(value, e.part(part))], f"{spectrum}.{part}")


@emits(ops.NonMaxSuppression)
def _non_max_suppression(op: ops.NonMaxSuppression, e: Emitter) -> str:
    count = op.scores.shape[0]
    limit = min(op.limit, count) if isinstance(count, int) else op.limit
    thresholds = (number(value, DType.F32) for value in (op.iou_threshold, op.score_threshold))
    return e.helper("non_max_suppression", e[op.boxes], e[op.scores], limit, *thresholds)


@emits(ops.Determinant, dtypes=FULL_FLOATS)
def _determinant(op: ops.Determinant, e: Emitter) -> str:
    return call("torch.linalg.det", e[op.x])
