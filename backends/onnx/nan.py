"""Puts back the NaN that ONNX Runtime's kernels lose."""

from __future__ import annotations

from collections.abc import Sequence

from irgraph import ops
from irgraph.backends.onnx.emitter import Emitter
from irgraph.backends.onnx.schema import Wire
from irgraph.ir.graph import Value


def alarm(e: Emitter, x: Value, axes: Sequence[int]) -> Wire:
    """NaN if there is one along the axes, which are kept, and otherwise 0, also for infinity."""
    return e.op("Relu", e.op("Neg", e.reduce("ReduceSumSquare", x, axes)))


def restored_in_recurrence(
    e: Emitter, op: ops.Recurrent, results: Sequence[Wire | None]
) -> Sequence[Wire | None]:
    """The gates of LSTM and GRU are clipped, which makes a number of NaN. It must last instead."""
    if type(op) not in (ops.LSTM, ops.GRU):
        return results
    steps = alarm(e, op.x, [2])
    if op.mask is not None:
        steps = e.op("Where", e.unsqueeze(op.mask, 2), steps, e.literal(0, op.x.dtype))
    for state in filter(None, op.initial_states):
        steps = e.op("Add", steps, e.unsqueeze(alarm(e, state, [1]), 2))
    history, *states = results
    if history:
        history = e.op("Add", history, e.op("CumSum", steps, e.integers(1), reverse=op.reverse))
    ever = e.op("ReduceSum", steps, e.integers([1]), keepdims=0) if any(states) else None
    return [history, *(state and e.op("Add", state, ever) for state in states)]
