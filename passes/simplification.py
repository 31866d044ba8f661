"""Algebraic identities, and one form for what sources write in several ways."""

import math
from collections.abc import Iterable

from irgraph import RewritePass, Rewriter, RuleFunction, Value, ops
from irgraph.passes.constant_folding import fold_constants
from irgraph.passes.movement import MOVEMENT_RULES


class Simplify(RewritePass):
    """Drop ops that change nothing, merge reshapes and transposes, and write clipping as Clip."""

    def rules(self) -> Iterable[RuleFunction]:
        return (
            fold_constants,
            *MOVEMENT_RULES,
            _broadcast_implicitly,
            _drop_neutral_operand,
            _drop_idle_cast,
            _choose_known_branch,
            _inline_known_branch,
            _expand_small_power,
            _bound_to_clip,
            _merge_clips,
        )


def _broadcast_implicitly(op: ops.Binary | ops.Where, b: Rewriter) -> Value | None:
    """An operand need not be expanded to a shape that another one has."""
    sources = {v: inner.x for v in op.operands if (inner := v.producer(ops.BroadcastTo))}
    if sources and any(v not in sources and v.shape == b.result.shape for v in op.operands):
        return b.emit(op.map_operands(lambda value: sources.get(value, value)))
    return None


def _with_scalar(op: ops.Binary, b: Rewriter, commutes: bool) -> tuple[Value, float] | None:
    """The operand that has the result's shape, and the single number that it is combined with."""
    for x, other in ((op.x, op.y), (op.y, op.x))[: 1 + commutes]:
        if (number := ops.constant_scalar(other)) is not None and x.shape == b.result.shape:
            return x, number
    return None


def _drop_neutral_operand(op: ops.Add | ops.Sub | ops.Mul | ops.Div, b: Rewriter) -> Value | None:
    found = _with_scalar(op, b, commutes=isinstance(op, ops.Add | ops.Mul))
    neutral = 0 if isinstance(op, ops.Add | ops.Sub) else 1
    return found[0] if found and found[1] == neutral and not _has_weight(op) else None


def _has_weight(op: ops.Binary) -> bool:
    """A weight that is neutral today may still be trained."""
    constants = (value.producer(ops.Constant) for value in op.operands)
    return any(constant and constant.weight for constant in constants)


def _drop_idle_cast(op: ops.Cast, b: Rewriter) -> Value | None:
    return op.x if op.x.dtype is op.dtype else None


def _choose_known_branch(op: ops.Where, b: Rewriter) -> Value | None:
    condition = ops.constant_array(op.condition)
    if condition is None or condition.any() != condition.all():
        return None
    return b.broadcast_to(op.x if condition.all() else op.y, b.result.shape)


def _inline_known_branch(op: ops.If, b: Rewriter) -> list[Value] | None:
    if (condition := ops.constant_scalar(op.condition)) is None:
        return None
    body, captures = op.branches[0 if condition else 1]
    twins = dict(zip(body.inputs, captures, strict=True))
    b.relabel = True
    for node in body:
        b.origin = node.origin
        results = b.emit_all(node.op.map_operands(twins.__getitem__))
        twins.update(zip(node.results, results, strict=True))
    # What follows knows the sizes of the results by the op's symbols.
    pairs = list(zip(op.shapes, body.outputs, strict=True))
    sizes = {str(n): size for shape, y in pairs for n, size in zip(shape, y.shape, strict=True)}
    for name in op.symbols:
        b.emit(ops.BindSize(b.sizes(sizes[name]), name))
    return [b.reshape(twins[y], shape) for shape, y in pairs]


def _expand_small_power(op: ops.Pow, b: Rewriter) -> Value | None:
    match _with_scalar(op, b, commutes=False):
        case x, 1:
            return x
        case x, 2:
            return b.mul(x, x)
        case x, 0.5:
            return b.emit(ops.Sqrt(x))
    return None


def _bound_to_clip(op: ops.Maximum | ops.Minimum, b: Rewriter) -> Value | None:
    found = _with_scalar(op, b, commutes=True)
    if found is None or not op.x.dtype.is_float or math.isnan(found[1]):
        return None
    x, bound = found
    return b.emit(
        ops.Clip(x, low=bound) if isinstance(op, ops.Maximum) else ops.Clip(x, high=bound)
    )


def _merge_clips(op: ops.Clip | ops.Relu, b: Rewriter) -> Value | None:
    low, high = _bounds(op)
    if inner := op.x.sole_producer(ops.Clip) or op.x.sole_producer(ops.Relu):
        low, high = (min(max(end, low), high) for end in _bounds(inner))
        return b.emit(ops.Clip(inner.x, low, high))
    if (low, high) == (-math.inf, math.inf):
        return op.x
    is_relu = isinstance(op, ops.Clip) and (low, high) == (0, math.inf)
    return b.emit(ops.Relu(op.x)) if is_relu else None


def _bounds(op: ops.Clip | ops.Relu) -> tuple[float, float]:
    return (min(op.low, op.high), op.high) if isinstance(op, ops.Clip) else (0.0, math.inf)
