"""Rules for the ops that PyTorch does not have as they stand."""

from __future__ import annotations

from dataclasses import replace

from irgraph import ops
from irgraph.backends.common.lowerings import plain_cumsum
from irgraph.backends.pytorch.table import TABLE
from irgraph.ir import dims
from irgraph.ir.graph import Value
from irgraph.ops.movement import slice_extent
from irgraph.transform.rewriting import Replacement, Rewriter, RuleFunction


def reverse_before_slicing(op: ops.Slice, b: Rewriter) -> Value | None:
    """PyTorch has no negative steps."""
    if op.x.dtype not in TABLE.stored:
        return None
    x = op.x
    for axis, start, stop, step in op.ranges:
        if step < 0:
            first, count = slice_extent(x.shape[axis], start, stop, step)
            skipped = x.shape[axis] - 1 - first
            start, stop = skipped, None if stop is None else skipped - count * step
            x = b.slice(x, axis, step=-1)
        x = b.slice(x, axis, start, stop, abs(step))
    return x


def normalize_as_sequence(op: ops.BatchNorm, b: Rewriter) -> Replacement:
    """PyTorch's layers take two to five axes."""
    if 2 <= op.x.rank <= 5:
        return None
    shape = op.x.shape
    before, after = dims.product(shape[: op.axis]), dims.product(shape[op.axis + 1 :])
    x = b.reshape(op.x, (before, shape[op.axis], after))
    return b.reshape(b.emit(replace(op, x=x, axis=1)), shape)


LOWERINGS: tuple[RuleFunction, ...] = (
    TABLE.widen,
    reverse_before_slicing,
    plain_cumsum,
    normalize_as_sequence,
)
