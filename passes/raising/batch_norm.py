"""Batch normalisation that a graph writes out in arithmetic."""

import numpy as np

from irgraph import Builder, Op, Rewriter, Value, ops, rule
from irgraph.passes.affine import match_affine


@rule
def raise_batch_norm(op: ops.Add, b: Rewriter) -> Value | None:
    """Recognise a batch normalisation that is written as a product and a sum.

    That is x * gain + (beta - mean * gain), with gain = gamma * rsqrt(variance + epsilon). The two
    constants were folded as they were lifted, but they remember their formulas.
    """
    if not any(value.sole_producer(ops.Mul) for value in op.operands):
        return None
    shifted = match_affine(op, b)
    scaled = shifted and match_affine(shifted.x.sole_producer(ops.Mul), b)
    if not (shifted and shifted.bias and scaled and scaled.scale):
        return None
    if scaled.axis is None or scaled.axis != shifted.axis:
        return None
    gamma, inverse = _split(scaled.scale, ops.Mul)
    root = _formula(inverse)
    total = _formula(root.x) if isinstance(root, ops.Rsqrt) else None
    beta, product = _split(shifted.bias, ops.Add, ops.Sub)
    mean = _weight_in(_formula(product))
    if not isinstance(total, ops.Add) or mean is None:
        return None
    if (epsilon := ops.constant_scalar(total.y)) is None:
        return None
    vectors = [value and _vector(b, value) for value in (gamma, beta)]
    statistics = _vector(b, mean), _vector(b, total.x)
    if any(value and value.shape != scaled.scale.shape for value in (*vectors, *statistics)):
        return None
    norm = ops.BatchNorm(
        scaled.x, vectors[0], vectors[1], *statistics, axis=scaled.axis, epsilon=epsilon
    )
    # The shape of the formulas only suggests the roles. The numbers decide.
    folded = norm.decompose(b).producer(ops.ScaleBias)
    same = folded and _close(folded.scale, scaled.scale) and _close(folded.bias, shifted.bias)
    return b.emit(norm) if same else None


def _formula(value: Value) -> Op | None:
    """The op that a constant was computed by, reshapes aside; None for a stored weight."""
    data = ops.constant_tensor(value)
    formula = None if data is None else data.formula
    while isinstance(formula, ops.Reshape | ops.Relabel):
        data = ops.constant_tensor(formula.x)
        formula = None if data is None else data.formula
    return formula


def _split(value: Value, *kinds: type[ops.Binary]) -> tuple[Value | None, Value]:
    """The stored weight that `value` combines with something computed, if any, and that part."""
    formula = _formula(value)
    if isinstance(formula, kinds):
        for weight, rest in ((formula.x, formula.y), (formula.y, formula.x)):
            if _formula(weight) is None and _formula(rest) is not None:
                return weight, rest
    return None, value


def _weight_in(product: Op | None) -> Value | None:
    """The stored factor of a product, which may be negated."""
    for factor in product.operands if isinstance(product, ops.Mul) else ():
        formula = _formula(factor)
        if formula is None or isinstance(formula, ops.Neg):
            return factor if formula is None else formula.x
    return None


def _vector(b: Builder, value: Value) -> Value:
    """A constant from a formula, brought back into the graph."""
    constant = value.producer(ops.Constant)
    assert constant is not None
    return b.reshape(b.emit(constant), [-1])


def _close(left: Value, right: Value) -> bool:
    x, y = ops.constant_array(left), ops.constant_array(right)
    return x is not None and y is not None and np.allclose(x, y, 1e-6, 1e-6 * abs(y).max())
