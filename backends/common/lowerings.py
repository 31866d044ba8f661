"""Lowerings that several targets need."""

from irgraph import Rewriter, Value, ops

NEUTRAL_EPSILON = 2.0**-10
"""For a BatchNorm that only scales and shifts: exact in float16, and large enough for cuDNN."""


def plain_cumsum(op: ops.CumSum, b: Rewriter) -> Value | None:
    """Reverse and shift around a sum that does neither."""
    if not (op.reverse or op.exclusive):
        return None
    step = -1 if op.reverse else 1
    sums = b.emit(ops.CumSum(b.slice(op.x, op.axis, step=step), op.axis))
    if op.exclusive:
        sums = b.narrow(b.pad(sums, {op.axis: (1, 0)}), op.axis, 0, op.x.shape[op.axis])
    return b.slice(sums, op.axis, step=step)
