"""Swapping a 1x1 convolution, which mixes channels, with an average over positions."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias

from irgraph import Op, RewritePass, Rewriter, RuleFunction, Value, ops
from irgraph.ir.axes import spatial_axes
from irgraph.passes.speed.costs import elements, is_padded, is_pointwise

_Average: TypeAlias = ops.AveragePool | ops.ReduceMean | ops.Resize

# An average waits for memory, so each cell that it reads costs several of a convolution's products.
_COST_OF_A_CELL = 4
# A swap can part an activation from the convolution that it would fuse with.
_LEAST_SAVING = 0.02


class SwapPointwise(RewritePass):
    """Put a 1x1 convolution before or after an average pool or a resize, whichever is less work."""

    def rules(self) -> Iterable[RuleFunction]:
        return _average_first, _convolve_first


def _average_first(op: _Average, b: Rewriter) -> Value | None:
    conv = op.x.sole_producer(ops.Conv)
    if conv is None or not _commute(conv, op):
        return None
    b.relabel = True
    averaged = b.emit(replace(op, x=conv.x))
    b.origin = op.x.node.origin if op.x.node else None
    return _if_cheaper(b.emit(replace(conv, x=averaged)), b.result)


def _convolve_first(op: ops.Conv, b: Rewriter) -> Value | None:
    average = op.x.sole_producer(Op)
    if not isinstance(average, _Average) or not _commute(op, average):
        return None
    b.relabel = True
    return _if_cheaper(b.emit(replace(average, x=b.emit(replace(op, x=average.x)))), b.result)


def _commute(conv: ops.Conv, average: _Average) -> bool:
    if not is_pointwise(conv) or set(conv.strides) != {1}:
        return False
    if not ops.all_constant(conv.weight, conv.bias):
        return False
    if isinstance(average, ops.ReduceMean):
        return set(average.axes) <= set(spatial_axes(conv.layout))
    if isinstance(average, ops.AveragePool) and average.count_pads and is_padded(average):
        # Padding that counts would thin out a bias.
        return average.layout == conv.layout and conv.bias is None
    return average.layout == conv.layout


def _if_cheaper(new: Value, old: Value) -> Value | None:
    return new if _cost_of_pair(new) < (1 - _LEAST_SAVING) * _cost_of_pair(old) else None


def _cost_of_pair(result: Value) -> int:
    second = result.producer(Op)
    assert second is not None
    return _cost(second.operands[0]) + _cost(result)


def _cost(result: Value) -> int:
    match result.producer(Op):
        case ops.Conv() as conv:
            return elements(result) * conv.weight_size("I")
        case ops.AveragePool(kernel=kernel):
            return elements(result) * math.prod(kernel) * _COST_OF_A_CELL
        case ops.ReduceMean(x=x) | ops.Resize(x=x):
            return (elements(x) + elements(result)) * _COST_OF_A_CELL
    return 0
