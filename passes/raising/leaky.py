"""LeakyReLU and PReLU: whatever is x above zero, and a constant times x below."""

import math
from collections.abc import Iterable

from irgraph import Op, RewritePass, Rewriter, RuleFunction, Value, ops
from irgraph.passes.raising.polynomials import Polynomial, expand, ingredients


class RaiseLeakyRelu(RewritePass):
    """Recognise LeakyReLU and PReLU, written with Relu, Abs, Maximum or Where."""

    def rules(self) -> Iterable[RuleFunction]:
        return _raise_sum, _raise_maximum, _raise_choice


def _leaky(b: Rewriter, x: Value, slope: Polynomial | None) -> Value | None:
    if slope is None or x.shape != b.result.shape:
        return None
    if (alpha := slope.number) is not None:
        return b.emit(ops.LeakyRelu(x, alpha) if alpha else ops.Relu(x))
    return b.emit(ops.PRelu(x, slope.emit(b, like=x)))


def _slope(line: Polynomial, x: Value) -> Polynomial | None:
    """The constant by which the polynomial multiplies x, if that is all that it does."""
    slope = line.coefficient_of(x)
    return slope if slope.is_constant and line.matches(slope * Polynomial.of(x)) else None


def _raise_sum(op: ops.Add | ops.Sub, b: Rewriter) -> Value | None:
    kinks = {value: kink for value in ingredients(b.result) if (kink := _kink(value))}
    for x in dict.fromkeys(kink[0] for kink in kinks.values()):
        # On either side of zero, each kink of x is a multiple of x.
        sides = [expand(b.result, x)] * 2
        for value, (source, *factors) in kinks.items():
            if source is x:
                sides = [
                    side
                    + side.coefficient_of(value)
                    * (Polynomial.of(x) * factor - Polynomial.of(value))
                    for side, factor in zip(sides, factors, strict=True)
                ]
        if sides[1].matches(Polynomial.of(x)) and (result := _leaky(b, x, _slope(sides[0], x))):
            return result
    return None


def _kink(value: Value) -> tuple[Value, float, float] | None:
    """x, and the factors by which `value` multiplies it below and above zero."""
    match value.producer(Op):
        case ops.Relu(x):
            negation = x.producer(ops.Neg)
            return (negation.x, -1, 0) if negation else (x, 0, 1)
        case ops.Abs(x):
            return x, -1, 1
        case ops.Clip(x, low, 0) if low == -math.inf:
            return x, 1, 0
    return None


def _raise_maximum(op: ops.Maximum, b: Rewriter) -> Value | None:
    for x, other in ((op.x, op.y), (op.y, op.x)):
        # With a slope above 1 the other side wins, and training may take a weight there.
        slope = _slope(expand(other, x), x) if x.dtype.is_float else None
        if slope is not None and slope.number is not None and slope.number <= 1:
            return _leaky(b, x, slope)
    return None


def _raise_choice(op: ops.Where, b: Rewriter) -> Value | None:
    test = op.condition.producer(ops.Less) or op.condition.producer(ops.LessEqual)
    if test is None or not op.x.dtype.is_float:
        return None
    for zero, tested, x, other in ((test.x, test.y, op.x, op.y), (test.y, test.x, op.y, op.x)):
        if ops.constant_scalar(zero) == 0 and tested is x:
            slope = _slope(expand(other, x), x)
            # NaN fails the test, and so where(x > 0, x, 0) removes it. Relu does not.
            removes_nan = x is op.x and slope is not None and slope.number == 0
            return None if removes_nan else _leaky(b, x, slope)
    return None
