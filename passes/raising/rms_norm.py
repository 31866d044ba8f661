"""Root-mean-square normalisation, from a mean and arithmetic."""

from collections.abc import Iterable
from dataclasses import replace

from irgraph import DType, RewritePass, Rewriter, RuleFunction, Value, ops
from irgraph.passes.raising.layer_norm import inverse_deviations
from irgraph.passes.raising.polynomials import Polynomial, expand, ingredients


class RaiseRmsNorm(RewritePass):
    """Recognise x / sqrt(mean(x * x) + epsilon) over the last axis, with its scale."""

    def rules(self) -> Iterable[RuleFunction]:
        return _raise_quotient, _absorb_scale


def _raise_quotient(op: ops.Mul | ops.Div, b: Rewriter) -> Value | None:
    # Kernels square in float32, where a half-precision source may overflow.
    if b.result.dtype is not DType.F32 or not any(map(_is_per_row, op.operands)):
        return None
    for inverse, average, epsilon in inverse_deviations(ingredients(b.result)):
        mean = average.producer(ops.ReduceMean)
        square = mean and mean.x.producer(ops.Mul)
        if not (mean and square and square.x is square.y and mean.axes == (mean.x.rank - 1,)):
            continue
        x = square.x
        if x.shape == b.result.shape and expand(b.result, x).matches(Polynomial.of(x, inverse)):
            return b.emit(ops.RMSNorm(x, epsilon=epsilon))
    return None


def _is_per_row(value: Value) -> bool:
    return value.shape[-1:] == (1,) and not ops.all_constant(value)


def _absorb_scale(op: ops.Mul, b: Rewriter) -> Value | None:
    for x, scale in ((op.x, op.y), (op.y, op.x)):
        norm = x.sole_producer(ops.RMSNorm)
        is_vector = ops.all_constant(scale) and scale.shape == x.shape[-1:]
        if norm and norm.scale is None and is_vector:
            return b.emit(replace(norm, scale=scale))
    return None
