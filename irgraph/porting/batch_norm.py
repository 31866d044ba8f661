"""Finding a batch normalisation that TensorFlow spelled in arithmetic, and the frontend folded."""

from __future__ import annotations

from typing import TypeVar

from irgraph import ops
from irgraph.ir.graph import Value
from irgraph.ir.op import Op
from irgraph.ir.rewriting import Rewriter, rule
from irgraph.ops.movement import Rearrangement

OpT = TypeVar("OpT", bound=Op)


@rule
def raise_batch_norm(op: ops.Add, b: Rewriter) -> Value | None:
    """Turn x * s + (beta - mean * s), where s = rsqrt(variance + eps) * gamma, into BatchNorm."""
    product = op.x.producer(ops.Mul)
    if product is None or not ops.all_constant(product.y, op.y):
        return None
    x, scale = product.x, product.y
    gained = _folded(scale, ops.Mul)
    root = _folded(gained.x if gained else scale, ops.Rsqrt)
    padded = root and _folded(root.x, ops.Add)
    epsilon = padded and ops.constant_scalar(padded.y)
    shift = _shift(op.y, scale)
    long_axes = [axis for axis, n in enumerate(scale.shape, x.rank - scale.rank) if n != 1]
    if not padded or epsilon is None or shift is None or len(long_axes) != 1:
        return None
    (axis,), (beta, mean) = long_axes, shift
    parts = [gained.y if gained else None, beta, mean, padded.x]
    if x.shape != b.result.shape or any(v and v.shape != scale.shape for v in parts):
        return None

    def vector(value: Value) -> Value:
        # The operands of a folded op may have left the graph.
        constant = value.producer(ops.Constant)
        assert constant is not None
        return b.reshape(b.emit(constant), [x.shape[axis]])

    gamma, beta = (value and vector(value) for value in parts[:2])
    statistics = vector(mean), vector(padded.x)
    return b.emit(ops.BatchNorm(x, gamma, beta, *statistics, axis=axis, epsilon=epsilon))


def _shift(value: Value, scale: Value) -> tuple[Value | None, Value] | None:
    """Beta and the mean, from beta - mean * scale or -mean * scale."""
    difference = _folded(value, ops.Sub)
    scaled = _folded(difference.y if difference else value, ops.Mul)
    if scaled is None or ops.constant_tensor(scaled.y) is not ops.constant_tensor(scale):
        return None
    if difference:
        return difference.x, scaled.x
    negated = _folded(scaled.x, ops.Neg)
    return (None, negated.x) if negated else None


def _folded(value: Value, kind: type[OpT]) -> OpT | None:
    """The op from which a constant was computed, if it is a `kind`."""
    data = ops.constant_tensor(value)
    while data and isinstance(data.formula, Rearrangement):
        data = ops.constant_tensor(data.formula.x)
    return data.formula if data and isinstance(data.formula, kind) else None
