"""Ops that place or find elements."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.pytorch.emitter import Emitter
from irgraph.backends.pytorch.syntax import call
from irgraph.backends.pytorch.table import emits

_REDUCTIONS = {"multiply": '"prod"', "max": '"amax"', "min": '"amin"'}


@emits(ops.Scatter)
def _scatter(op: ops.Scatter, e: Emitter) -> str:
    x, indices, updates = e[op.x], e[op.indices], e[op.updates]
    if op.reduction == "add":
        return call(f"{x}.index_add", 0, indices, updates)
    if op.x.rank > 1:
        indices = f"{indices}[:{', None' * (op.x.rank - 1)}].expand_as({updates})"
    if op.reduction == "replace":  # `index_copy` would take any of the updates of a repeated row.
        return call(f"{x}.scatter", 0, indices, updates)
    return call(f"{x}.scatter_reduce", 0, indices, updates, _REDUCTIONS[op.reduction])


@emits(ops.NonZero)
def _nonzero(op: ops.NonZero, e: Emitter) -> str:
    return f"{e[op.mask]}.nonzero().squeeze(1)"
