"""Rotary embedding, from x * cos + rotate_half(x) * sin."""

from itertools import permutations, product

import numpy as np

from irgraph import Op, Rewriter, Value, ops, rule
from irgraph.passes.raising.polynomials import literal

_MAX_DEPTH = 8


@rule
def raise_rotary(op: ops.Add, b: Rewriter) -> Value | None:
    """Recognise a rotation of the pairs that lie half the last axis apart."""
    terms = [term for value in op.operands if (term := value.sole_producer(ops.Mul))]
    for straight, crossed in permutations(terms, 2) if b.result.dtype.is_float else ():
        factors = product(*(permutations(term.operands) for term in (straight, crossed)))
        for (x, cos), (swapped, sin) in factors:
            if x.shape == swapped.shape == b.result.shape and _is_swapped(swapped, x):
                whole = [table for table in (cos, sin) if table.shape[-1:] == x.shape[-1:]]
                halves = [half for table in whole if (half := _half(b, table, _MAX_DEPTH))]
                if len(halves) == 2:
                    aligned = (b.expand_dims(half, *range(x.rank - half.rank)) for half in halves)
                    return b.emit(ops.Rotary(x, *aligned))
    return None


def _parts(value: Value) -> list[Value]:
    """The two values that make up the halves of the last axis, with their rows in any shape."""
    reshape = value.producer(ops.Reshape)
    concat = (reshape.x if reshape else value).producer(ops.Concat)
    if concat is None or len(concat.values) != 2 or not value.rank:
        return []
    parts = []
    for part in concat.values:
        if 2 * part.shape[-1] != value.shape[-1] or set(part.shape[concat.axis : -1]) - {1}:
            return []
        inner = part.producer(ops.Reshape)
        parts.append(inner.x if inner and inner.x.shape[-1:] == part.shape[-1:] else part)
    return parts


def _is_swapped(value: Value, x: Value) -> bool:
    """Whether the value is concat(-second half, first half) of x."""
    parts = _parts(value)
    negation = parts[0].producer(ops.Neg) if parts else None
    return bool(negation and _is_half(negation.x, x, 1) and _is_half(parts[1], x, 0))


def _is_half(value: Value, x: Value, index: int) -> bool:
    cut, half = value.producer(ops.Slice), value.shape[-1]
    if cut is None or cut.x is not x or (cut.axes, cut.steps) != ((x.rank - 1,), (1,)):
        return False
    return (cut.starts[0] or 0) == index * half


def _half(b: Rewriter, table: Value, depth: int) -> Value | None:
    """The first half of the last axis, if the second is sure to be the same."""
    shape = (*table.shape[:-1], table.shape[-1] // 2)
    if (array := ops.constant_array(table)) is not None:
        constant = table.producer(ops.Constant)
        first, second = np.split(array, 2, -1)
        is_fixed = constant and not constant.weight and np.array_equal(first, second)
        return b.slice(table, -1, stop=shape[-1]) if is_fixed else None
    if parts := _parts(table):
        return b.reshape(parts[0], shape) if parts[0] is parts[1] else None
    op = table.producer(Op)
    if not (op and op.operands and depth and op.operands[0].shape[-1:] == table.shape[-1:]):
        return None
    x = op.operands[0]
    is_scaling = isinstance(op, ops.Mul) and literal(op.y) is not None
    picks_rows = (isinstance(op, ops.Slice) and x.rank - 1 not in op.axes) or (
        isinstance(op, ops.Gather) and op.axis < x.rank - 1
    )
    if not (isinstance(op, ops.Unary | ops.Reshape) or is_scaling or picks_rows):
        return None
    if (half := _half(b, x, depth - 1)) is None:
        return None
    if isinstance(op, ops.Reshape):
        return b.reshape(half, shape)
    return b.emit(op.map_operands(lambda value: half if value is x else value))
