"""Layer normalisation, from means and arithmetic."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from irgraph import RewritePass, Rewriter, RuleFunction, Value, ops
from irgraph.ir import dims
from irgraph.passes.raising.polynomials import (
    Arithmetic,
    Factor,
    Polynomial,
    Reciprocal,
    expand,
    ingredients,
    literal,
    produced_by,
)


class RaiseLayerNorm(RewritePass):
    """Recognise (x - mean) / sqrt(variance + epsilon) over the last axes, with scale and bias."""

    def rules(self) -> Iterable[RuleFunction]:
        return _raise_standardisation, _drop_unit_scale, _undo_flattening, _absorb_parameter


def _raise_standardisation(op: Arithmetic, b: Rewriter) -> Value | None:
    nearby = ingredients(b.result)
    for mean, reduction in produced_by(ops.ReduceMean, nearby):
        x, axis = reduction.x, _first_of_last_axes(reduction)
        if axis is None or x.shape != b.result.shape:
            continue
        for inverse, variance, epsilon in inverse_deviations(nearby):
            if not _is_variance(variance, mean, reduction):
                continue
            whole = expand(b.result, x)
            scale = whole.coefficient_of(x, inverse)
            bias = whole - scale * (Polynomial.of(x, inverse) - Polynomial.of(mean, inverse))
            if scale.terms and scale.is_constant and bias.is_constant:
                result = b.emit(ops.LayerNorm(x, axis=axis, epsilon=epsilon))
                result = result if scale.number == 1 else b.mul(result, scale.emit(b, like=x))
                return b.add(result, bias.emit(b, like=x)) if bias.terms else result
    return None


def _first_of_last_axes(reduction: ops.Reduce) -> int | None:
    """Where the reduced axes start, if they are the last ones. Unit axes do not count."""
    spread = [axis for axis, size in enumerate(reduction.x.shape) if size != 1]
    reduced = [axis for axis in spread if axis in reduction.axes]
    return reduced[0] if reduced and reduced == spread[-len(reduced) :] else None


def inverse_deviations(values: list[Value]) -> Iterator[tuple[Factor, Value, float]]:
    """Each factor 1 / sqrt(variance + epsilon), with those two."""
    roots: list[tuple[Factor, ops.Unary]] = [*produced_by(ops.Rsqrt, values)]
    roots += [(Reciprocal(value), op) for value, op in produced_by(ops.Sqrt, values)]
    for factor, root in roots:
        if total := root.x.producer(ops.Add):
            for variance, other in ((total.x, total.y), (total.y, total.x)):
                if (epsilon := literal(other)) is not None and epsilon > 0:
                    yield factor, variance, epsilon


def _is_variance(value: Value, mean: Value, reduction: ops.ReduceMean) -> bool:
    """Whether the value is E[d * d] - E[d] * E[d], where d is x or x less its mean."""
    clamp = value.producer(ops.Relu)  # It only guards against rounding.
    value = clamp.x if clamp else value
    x = reduction.x
    means = {
        average: op.x
        for average, op in produced_by(ops.ReduceMean, ingredients(value))
        if op.axes == reduction.axes and op.x.shape == x.shape
    }
    # Two nodes may compute the mean of x, one for the variance and one for the result.
    twins = [
        twin
        for averaged in means.values()
        for twin, op in produced_by(ops.ReduceMean, ingredients(averaged))
        if op == reduction
    ]

    def averages(wanted: Polynomial) -> list[Polynomial]:
        return [Polynomial.of(m) for m, of in means.items() if expand(of, x).matches(wanted)]

    found, plain = expand(value), Polynomial.of(x)
    for d in (plain, *(plain - Polynomial.of(twin) for twin in (mean, *twins))):
        # The mean of a centred value is zero, so it may be left out.
        firsts = averages(d) + ([] if d is plain else [Polynomial()])
        if any(found.matches(second - m * m) for second in averages(d * d) for m in firsts):
            return True
    return False


def _bare_norm(value: Value) -> ops.LayerNorm | None:
    norm = value.sole_producer(ops.LayerNorm)
    return norm if norm and norm.scale is None and norm.bias is None else None


def _drop_unit_scale(op: ops.ScaleBias, b: Rewriter) -> Value | None:
    """Keras 2 borrows the batch normalisation kernel, and gives it ones and zeros."""
    idle = _bare_norm(op.x) and _is_filled(op.scale, 1) and _is_filled(op.bias, 0)
    return op.x if idle else None


def _is_filled(value: Value, number: float) -> bool:
    broadcast = value.producer(ops.BroadcastTo)
    array = ops.constant_array(broadcast.x if broadcast else value)
    return array is not None and bool(np.all(array == number))


def _undo_flattening(op: ops.Reshape, b: Rewriter) -> Value | None:
    """Normalise in the shape that the data had before it was flattened for that."""
    norm = _bare_norm(op.x)
    flattening = norm and norm.x.producer(ops.Reshape)
    if not (norm and flattening):
        return None
    count = dims.product(norm.x.shape[norm.axis :])
    for axis in reversed(range(len(op.shape))):
        if dims.product(op.shape[axis:]) == count:
            x = b.reshape(flattening.x, op.shape)
            fits = x.type.agrees_with(b.result.type)
            return b.emit(replace(norm, x=x, axis=axis)) if fits else None
    return None


def _absorb_parameter(op: ops.Mul | ops.Add, b: Rewriter) -> Value | None:
    for x, constant in ((op.x, op.y), (op.y, op.x)):
        norm = x.sole_producer(ops.LayerNorm)
        if norm is None or norm.bias or not ops.all_constant(constant) or x.shape != b.result.shape:
            continue
        shape = x.shape[norm.axis :]
        if constant.shape != (1,) * (constant.rank - len(shape)) + shape:
            continue
        if isinstance(op, ops.Add):
            return b.emit(replace(norm, bias=b.reshape(constant, shape)))
        if norm.scale is None:
            return b.emit(replace(norm, scale=b.reshape(constant, shape)))
    return None
