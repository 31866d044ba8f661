"""The activations that multiply x by a gate, from the arithmetic that computes them."""

import math
from collections.abc import Iterable, Iterator

from irgraph import RewritePass, Rewriter, RuleFunction, Value, ops
from irgraph.passes.raising.polynomials import (
    Arithmetic,
    Polynomial,
    expand,
    ingredients,
    is_close,
    produced_by,
)

_GATES = (ops.Sigmoid, ops.Erf, ops.Erfc, ops.Tanh, ops.HardSigmoid, ops.Clip)


class RaiseActivations(RewritePass):
    """Recognise GELU, swish, mish, hard sigmoid and hard swish."""

    def rules(self) -> Iterable[RuleFunction]:
        return _raise_gated, _raise_hard_sigmoid


def _raise_gated(op: Arithmetic, b: Rewriter) -> Value | None:
    nearby = ingredients(b.result)
    for gate, function in produced_by(ops.Unary, nearby):
        if gate.user_count > 1 or not isinstance(function, _GATES):
            continue
        softplus = function.x.sole_producer(ops.Softplus)
        for x in [softplus.x] if softplus else ingredients(function.x):
            if x not in nearby or x.shape != b.result.shape:
                continue
            for activation, formula in _readings(x, Polynomial.of(gate), function):
                if expand(b.result, x).matches(Polynomial.of(x) * formula):
                    return b.emit(activation)
    return None


def _readings(
    x: Value, gate: Polynomial, function: ops.Unary
) -> Iterator[tuple[ops.Unary, Polynomial]]:
    """The activations of x that this function can belong to, each with what multiplies x."""
    argument, t = expand(function.x, x), Polynomial.of(x)
    match function:
        case ops.Sigmoid() if argument.matches(t):
            yield ops.Swish(x), gate
        case ops.Erf():
            # The second sign is that of erfc(-t) = 1 - erf(-t).
            for sign in (1, -1):
                if argument.matches(t * (sign / math.sqrt(2))):
                    yield ops.Gelu(x), (gate * sign + 1) * 0.5
        case ops.Erfc() if argument.matches(t * (-1 / math.sqrt(2))):
            yield ops.Gelu(x), gate * 0.5
        case ops.Tanh() if argument.matches((t + t * t * t * 0.044715) * math.sqrt(2 / math.pi)):
            yield ops.Gelu(x, approximate=True), (gate + 1) * 0.5
        case ops.Tanh() if function.x.producer(ops.Softplus) == ops.Softplus(x):
            yield ops.Mish(x), gate
        case ops.HardSigmoid(alpha=alpha, beta=beta) if (argument * alpha + beta).matches(
            t * (1 / 6) + 0.5
        ):
            yield ops.HardSwish(x), gate
        case ops.Clip(low=0, high=6) if argument.matches(t + 3):
            yield ops.HardSwish(x), gate * (1 / 6)


def _raise_hard_sigmoid(op: ops.Clip | ops.Mul | ops.Div, b: Rewriter) -> Value | None:
    """clip(alpha * x + 0.5, 0, 1), also when it is clipped first and scaled down afterwards."""
    for clipped, clip in produced_by(ops.Clip, (b.result, *op.operands)):
        alone = clipped is b.result or clipped.user_count == 1
        if not (alone and clip.low == 0 < clip.high < math.inf):
            continue
        if not expand(b.result).matches(Polynomial.of(clipped) * (1 / clip.high)):
            continue
        for x in reversed(ingredients(clip.x)):
            line = expand(clip.x, x) * (1 / clip.high)
            alpha = line.coefficient_of(x).number
            if alpha and line.matches(Polynomial.of(x) * alpha + 0.5) and x.shape == b.result.shape:
                return b.emit(ops.HardSigmoid(x, 1 / 6 if is_close(alpha, 1 / 6) else alpha))
    return None
