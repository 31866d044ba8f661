"""Folding an explicit Pad into the op that reads it."""

import math
from dataclasses import replace

from irgraph import Op, Rewriter, Value, ops, rule
from irgraph.ir.axes import spatial_axes


@rule
def fold_padding(op: ops.Conv | ops.Pool, b: Rewriter) -> Value | None:
    """Move a constant Pad into the convolution or pool after it, where that is exact."""
    pad = op.x.producer(ops.Pad)
    if pad is None or pad.mode != "constant" or op.pads == "same":
        return None
    axes = spatial_axes(op.layout)
    if any(pair != (0, 0) for axis, pair in enumerate(pad.pads) if axis not in axes):
        return None
    own = op.pads_for(op.spatial_shape)
    pads = []
    for axis, (own_before, own_after) in zip(axes, own, strict=True):
        before, after = pad.pads[axis][0] + own_before, pad.pads[axis][1] + own_after
        if not (isinstance(before, int) and isinstance(after, int)):
            return None
        pads.append((before, after))
    if isinstance(op, ops.Pool) and any(max(p) >= k for p, k in zip(pads, op.kernel, strict=True)):
        return None
    if isinstance(op, ops.MaxPool):
        # Every window holds a real cell, so padding that is no greater can be left out.
        if pad.value > _lower_bound(pad.x):
            return None
    elif pad.value != 0:
        return None
    elif isinstance(op, ops.AveragePool):
        if not op.count_pads and any(pair != (0, 0) for pair in own):
            return None
        op = replace(op, count_pads=True)
    b.relabel = True
    return b.emit(replace(op, x=pad.x, pads=tuple(pads)))


def _lower_bound(value: Value) -> float:
    match value.producer(Op):
        case ops.Relu() | ops.Sigmoid() | ops.HardSigmoid() | ops.Abs():
            return 0.0
        case ops.Clip(low=low, high=high):
            return min(low, high)
    return -math.inf
