"""Computing part of a folded tensor from parts of its operands, so that it is never held whole."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from irgraph import ops
from irgraph.ir.graph import Value
from irgraph.ir.op import Env, Op
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array


def take_from_result(
    op: Op, tensors: Mapping[Value, Tensor], shape: tuple[int, ...], axis: int, indices: Array
) -> Array | None:
    """`numpy.take` of the op's result, for rising indices. None if that needs all of an operand."""
    if isinstance(op, ops.Transpose):
        part = tensors[op.x].take(op.perm[axis], indices)
        return None if part is None else part.transpose(op.perm)
    if isinstance(op, ops.Reshape | ops.Relabel):
        return _take_reshaped(tensors[op.x], shape, axis, indices)
    if not isinstance(op, ops.Elementwise) or type(op).decompose is not Op.decompose:
        return None
    parts = {}
    for value, tensor in tensors.items():
        own = axis - len(shape) + len(tensor.shape)
        is_broadcast = own < 0 or tensor.shape[own] == 1
        part = tensor.load() if is_broadcast else tensor.take(own, indices)
        if part is None:
            return None
        parts[value] = part
    with np.errstate(all="ignore"):
        return np.asarray(op.evaluate(Env(parts, {})))


def _take_reshaped(x: Tensor, shape: tuple[int, ...], axis: int, indices: Array) -> Array | None:
    """An axis covers the digits from `step` to `span` of an element's row-major position."""
    step, span = math.prod(shape[axis + 1 :]), math.prod(shape[axis:])
    cut = (*shape[:axis], -1, *shape[axis + 1 :])
    for own, size in enumerate(x.shape):
        own_step, own_span = math.prod(x.shape[own + 1 :]), math.prod(x.shape[own:])
        if step % own_step == 0 and own_span % span == 0:  # Split off from this axis of x.
            places = np.arange(size) // (step // own_step) % shape[axis]
            part = x.take(own, np.flatnonzero(np.isin(places, indices)))
            return None if part is None else part.reshape(cut)
        if size > 1 and own_span == span and own_step % step == 0:  # Merged with those after it.
            inner = own_step // step
            outer, ranks = np.unique(indices // inner, return_inverse=True)
            part = x.take(own, outer)
            chosen = ranks * inner + indices % inner
            return None if part is None else part.reshape(cut).take(chosen, axis)
    return None
