"""The activation functions that a config can name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from irgraph import ops
from irgraph.errors import ModelError, shown
from irgraph.formulas.arithmetic import UNARY, emitting
from irgraph.formulas.attention import softmax
from irgraph.frontends.keras.model import releases
from irgraph.frontends.keras.model.records import Dialect, LayerSpec
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder

if TYPE_CHECKING:
    from irgraph.frontends.keras.convert.layer import Layer

Function: TypeAlias = Callable[..., Value]
"""Takes a builder, a value, and the keyword arguments of the Keras 3 function of its name."""

FUNCTION_MODULE = "<function>"
"""The `LayerSpec.module` of a user's activation function, which is looked up like a class."""


@dataclass(frozen=True)
class Activation:
    """A function of one tensor.

    `name` is a key of `ACTIVATIONS`, or empty for a layer or a user's function.
    """

    name: str
    function: Function

    def __call__(self, b: Builder, x: Value) -> Value:
        return self.function(b, x)


def relu(
    b: Builder,
    x: Value,
    negative_slope: float = 0.0,
    max_value: float | None = None,
    threshold: float = 0.0,
) -> Value:
    if negative_slope and max_value is None and not threshold:
        return b.emit(ops.LeakyRelu(x, float(negative_slope)))
    result = b.where(b.less(threshold, x), x, 0) if threshold else x
    if max_value is not None:
        result = b.emit(ops.Clip(result, 0.0, float(max_value)))
    elif not threshold:
        result = UNARY["relu"](b, x)
    if negative_slope:
        result = b.sub(result, b.mul(b.emit(ops.Relu(b.sub(threshold, x))), negative_slope))
    return result


def _sparsemax(b: Builder, x: Value, axis: int = -1, *, early: bool = False) -> Value:
    # The threshold is the greatest of (sum of the k largest - 1) / k.
    lines = b.move_axis(x, axis, -1)
    count = lines.shape[-1]
    ranked = b.emit(ops.TopK(lines, count))
    sums = b.emit(ops.CumSum(ranked, x.rank - 1))
    ranks = b.add(b.cast(b.emit(ops.Range(count)), x.dtype), 1)
    cuts = b.div(b.sub(sums, 1), ranks)
    if early:
        # Keras added up all the running sums of the support, where it meant the last.
        support = b.cast(b.less(cuts, ranked), x.dtype)
        total, size = (
            b.reduce(ops.ReduceSum, v, [-1], True) for v in (b.mul(sums, support), support)
        )
        cuts = b.div(b.sub(total, 1), size)
    cut = b.reduce(ops.ReduceMax, cuts, [-1], keepdims=True)
    return b.move_axis(b.emit(ops.Relu(b.sub(lines, cut))), -1, axis)


def _celu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    if alpha == 1:
        return b.emit(ops.Elu(x))
    negative = b.emit(ops.Expm1(b.div(b.minimum(x, 0), alpha)))
    return b.add(b.emit(ops.Relu(x)), b.mul(negative, alpha))


def _glu(b: Builder, x: Value, axis: int = -1) -> Value:
    values, gates = b.split(x, axis, 2)
    return b.mul(values, b.emit(ops.Sigmoid(gates)))


def _hard_shrink(b: Builder, x: Value, threshold: float = 0.5) -> Value:
    return b.where(b.less(threshold, b.emit(ops.Abs(x))), x, 0)


def _soft_shrink(b: Builder, x: Value, threshold: float = 0.5) -> Value:
    shrunk = b.sub(x, b.emit(ops.Clip(x, -float(threshold), float(threshold))))
    return b.where(b.equal(x, x), shrunk, 0)


def _sparse_plus(b: Builder, x: Value) -> Value:
    ramp = b.emit(ops.HardSigmoid(x, 0.5, 0.5))
    return b.add(b.mul(ramp, ramp), b.emit(ops.Relu(b.sub(x, 1))))


def _squareplus(builder: Builder, x: Value, /, b: float = 4) -> Value:
    root = builder.emit(ops.Sqrt(builder.add(builder.mul(x, x), b)))
    return builder.mul(builder.add(x, root), 0.5)


def _threshold(b: Builder, x: Value, threshold: float, default_value: float) -> Value:
    return b.where(b.less(threshold, x), x, default_value)


ACTIVATIONS: dict[str, Function] = {
    **{name: UNARY[name] for name in ("relu6", "selu", "sigmoid", "softplus", "softsign", "tanh")},
    "celu": _celu,
    "elu": lambda b, x, alpha=1.0: b.emit(ops.Elu(x, float(alpha))),
    "exponential": emitting(ops.Exp),
    "gelu": lambda b, x, approximate=False: b.emit(ops.Gelu(x, bool(approximate))),
    "glu": _glu,
    "hard_shrink": _hard_shrink,
    "hard_sigmoid": emitting(ops.HardSigmoid),
    "hard_silu": emitting(ops.HardSwish),
    "hard_tanh": emitting(ops.Clip, -1.0, 1.0),
    "keras2_hard_sigmoid": emitting(ops.HardSigmoid, 0.2, 0.5),
    "leaky_relu": lambda b, x, negative_slope=0.2: relu(b, x, negative_slope),
    "linear": lambda b, x: x,
    "log_sigmoid": lambda b, x: b.mul(b.emit(ops.Softplus(b.mul(x, -1))), -1),
    "log_softmax": partial(softmax, kind=ops.LogSoftmax),
    "mish": emitting(ops.Mish),
    "relu": relu,
    "silu": emitting(ops.Swish),
    "soft_shrink": _soft_shrink,
    "softmax": softmax,
    "sparse_plus": _sparse_plus,
    "sparse_sigmoid": emitting(ops.HardSigmoid, 0.5, 0.5),
    "sparsemax": _sparsemax,
    "early_sparsemax": partial(_sparsemax, early=True),
    "squareplus": _squareplus,
    "tanh_shrink": lambda b, x: b.sub(x, b.emit(ops.Tanh(x))),
    "threshold": _threshold,
}

_ALIASES = {
    "hard_swish": "hard_silu",
    "log_softmax_v2": "log_softmax",
    "softmax_v2": "softmax",
    "swish": "silu",
}


def _built_in_name(name: str, dialect: Dialect) -> str | None:
    """Before Keras had a function, its name stood for the user's own, whose formula is unknown."""
    name = _ALIASES.get(name, name)
    if dialect.major < 3:
        if name == "hard_sigmoid":
            return "keras2_hard_sigmoid"
        if name == "hard_silu" or (name == "gelu" and not dialect.has(releases.OWN_GELU)):
            return None
    if name == "sparsemax" and not dialect.has(releases.TRUE_SPARSEMAX, name):
        return "early_sparsemax"
    return name if name in ACTIVATIONS else None


def find_activation(layer: Layer, key: str, default: str) -> Activation:
    """The activation that an entry of a layer's config stands for."""
    from irgraph.frontends.keras.convert.converters import supplied_converter

    stored = layer.config.get(key, default)
    match stored:
        case str(name):
            own = False
        case {"class_name": "function", "config": str(name)}:
            own = LayerSpec(name, name, {}, str(stored.get("module") or "")).is_custom
        case {"class_name": "__lambda__"} | {"value": [str(), _, _]}:
            name, own = "<lambda>", True
        case _:
            raise ModelError(f"{shown(stored)} is not an activation")
    # A config has only the name, but a live layer shows whose function that is.
    live = getattr(layer.spec.live, key, None)
    module = str(getattr(live, "__module__", None) or "")
    own = own or LayerSpec(name, name, {}, module).is_custom
    known = None if own or supplied_converter(name) else _built_in_name(name, layer.dialect)
    if known == "gelu" and module.startswith("keras.src.ops."):
        return Activation("", partial(ACTIVATIONS[known], approximate=True))
    if known is not None:
        return Activation(known, ACTIVATIONS[known])
    spec = LayerSpec(name, name, {"dtype": layer.policy}, FUNCTION_MODULE, live=live)
    function = type(layer)(spec, layer.session, layer.b, (*layer.scope, layer.name))
    return Activation("", lambda b, x: function.call(x, builder=b))
