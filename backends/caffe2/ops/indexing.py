"""Ops that place or find elements."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.caffe2.emitter import Emitter
from irgraph.backends.caffe2.net import Blob
from irgraph.backends.caffe2.table import NUMBERS, emits
from irgraph.backends.common.sizes import may_be_empty
from irgraph.ir.types import DType


@emits(ops.Scatter, dtypes=NUMBERS, when=lambda op: op.reduction == "replace")
def _replace_rows(op: ops.Scatter, e: Emitter) -> Blob:
    x = op.x
    # The operator divides by the number of rows, so there must be one.
    spare = e.full((1, *x.shape[1:]), 0, x.dtype) if may_be_empty(x.shape[0]) else None
    result = e.op("Concat", x, spare, axis=0) if spare else e.op("Copy", x)
    e.op_into([result], "ScatterAssign", result, op.indices, op.updates)
    result.pinned = True  # It works only in place.
    ends = [-2] + [-1] * (x.rank - 1)
    return e.op("Slice", result, starts=[0] * x.rank, ends=ends) if spare else result


@emits(ops.Scatter, dtypes=NUMBERS, when=lambda op: op.reduction == "add")
def _add_to_rows(op: ops.Scatter, e: Emitter) -> Blob:
    return e.aten("index_add", op.x, op.indices, op.updates, dim=0)


@emits(ops.NonZero, dtypes={DType.BOOL})
def _nonzero(op: ops.NonZero, e: Emitter) -> Blob:
    return e.op("BooleanMask", e.op("Range", e.op("Shape", op.mask)), op.mask)
