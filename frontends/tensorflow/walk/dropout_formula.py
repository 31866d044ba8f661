"""Recognising the arithmetic of a dropout, which TensorFlow has no op for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from irgraph import ops
from irgraph.frontends.tensorflow.model.nodes import TFNode
from irgraph.frontends.tensorflow.scopes.scope import Item, Scope
from irgraph.ir.graph import Value
from irgraph.ir.types import DType

MOST_NODES = 100
"""A dropout is a few dozen nodes."""
_LONGEST_SCALING = 4


def as_dropout(y: Value, x: Item) -> tuple[float, tuple[int, ...]] | None:
    """The rate and the shared axes, if y is x times a random mask, over the share that is kept."""
    factors, scale = _factors(y)
    masks = [value for value in factors if value is not x]
    if len(factors) != 2 or len(masks) != 1 or (rate := _rate(masks[0])) is None:
        return None
    sizes = (1,) * (y.rank - masks[0].rank) + tuple(masks[0].shape)
    if not (0 < rate < 1 and math.isclose(scale * (1 - rate), 1, rel_tol=1e-3)):
        return None
    shared = (axis for axis, size in enumerate(sizes) if size == 1 and y.shape[axis] != 1)
    return round(rate, 6), tuple(shared)


def is_noisy(y: Value, since: Value) -> bool:
    """Whether random numbers go into y, in the last few ops after `since`."""
    pending = [y]
    for value in itertools.islice(pending, MOST_NODES):
        if value.node and value is not since:
            pending += value.node.op.operands
            if value.producer(ops.Random):
                return True
    return False


def _factors(y: Value) -> tuple[list[Value], float]:
    factors, scale, pending = list[Value](), 1.0, [y]
    while pending and len(pending) + len(factors) < MOST_NODES:
        value = pending.pop()
        op = value.node.op if value.node else None
        if (number := ops.constant_scalar(value)) is not None:
            scale *= number
        elif isinstance(op, ops.Mul | ops.Cast | ops.Relabel):
            pending += op.operands
        elif isinstance(op, ops.Div) and (divisor := ops.constant_scalar(op.y)):
            scale /= divisor
            pending.append(op.x)
        elif isinstance(op, ops.Where) and ops.constant_scalar(op.y) == 0:
            pending += op.condition, op.x
        else:
            factors.append(value)
    return factors, scale


def _rate(mask: Value) -> float | None:
    """How often the mask is 0: it is `floor(keep + uniform)`, or `rate <= uniform`."""
    if (floor := mask.producer(ops.Floor)) and (span := _uniform_span(floor.x)):
        return 1 - span[0] if math.isclose(span[1] - span[0], 1, rel_tol=1e-6) else None
    test = mask.producer(ops.LessEqual) or mask.producer(ops.Less)
    return ops.constant_scalar(test.x) if test and _uniform_span(test.y) == (0, 1) else None


def settled_mask(scope: Scope, node: TFNode, operands: Sequence[Item]) -> Value | None:
    """The mask of a dropout whose rate is 0: it is the same whatever the random numbers are."""
    noise, *others = operands or [None]
    if not isinstance(noise, Value) or (span := _uniform_span(noise)) is None:
        return None
    low, high = span
    match node.op, [ops.constant_scalar(v) for v in others if isinstance(v, Value) and not v.rank]:
        case "Floor", [] if high <= low // 1 + 1:
            return scope.b.full(noise.shape, low // 1, noise.dtype)
        case "GreaterEqual", [float(rate)] if rate <= low:
            return scope.b.full(noise.shape, True, DType.BOOL)
    return None


def _uniform_span(x: Value) -> tuple[float, float] | None:
    """[low, high), for uniform numbers that are at most scaled and shifted."""
    scale, shift = 1.0, 0.0
    for _ in range(_LONGEST_SCALING):
        op = x.node.op if x.node else None
        if isinstance(op, ops.Random) and op.distribution == "uniform":
            return shift, shift + scale
        if not isinstance(op, ops.Add | ops.Mul):
            break
        x, other = (op.y, op.x) if ops.all_constant(op.x) else (op.x, op.y)
        if (number := ops.constant_scalar(other)) is None or (
            isinstance(op, ops.Mul) and number <= 0
        ):
            break
        scale, shift = (
            (scale * number, shift) if isinstance(op, ops.Mul) else (scale, shift + scale * number)
        )
    return None
