"""Ops that place or find elements."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.onnx.emitter import Emitter
from irgraph.backends.onnx.schema import Wire
from irgraph.backends.onnx.table import ANY, NUMBERS, emits, since
from irgraph.ir.types import DType

_COMBINED = NUMBERS - {DType.F16}


@emits(ops.Scatter, dtypes=_COMBINED, versions=since(18))
@emits(
    ops.Scatter,
    dtypes=_COMBINED,
    when=lambda op: op.reduction in ("add", "multiply"),
    versions=since(16),
)
@emits(ops.Scatter, dtypes=ANY, when=lambda op: op.reduction == "replace")
def _scatter(op: ops.Scatter, e: Emitter) -> Wire:
    # ScatterND would need no copies of the indices, but its threads race for a repeated row.
    indices = e.unsqueeze(op.indices, *range(1, op.x.rank))
    if op.x.rank > 1:
        indices = e.op("Expand", indices, e.op("Shape", op.updates))
    if op.reduction == "replace":
        return e.op("ScatterElements", op.x, indices, op.updates)
    reduction = "mul" if op.reduction == "multiply" else op.reduction
    return e.op("ScatterElements", op.x, indices, op.updates, reduction=reduction)


@emits(ops.NonZero, dtypes={DType.BOOL})
def _nonzero(op: ops.NonZero, e: Emitter) -> Wire:
    return e.squeeze(e.op("NonZero", op.mask), 0)


@emits(ops.KeptBoxes)
def _kept_boxes(op: ops.KeptBoxes, e: Emitter) -> Wire:
    thresholds = (e.unsqueeze(each, 0) for each in (op.iou_threshold, op.score_threshold))
    kept = e.op("NonMaxSuppression", op.boxes, op.scores, e.sizes.vector([op.limit]), *thresholds)
    count = e.op("Gather", e.op("Shape", kept), e.integers([0]))
    blank = e.op("Expand", e.literal(False, DType.BOOL), e.op("Shape", op.scores))
    return e.op("ScatterND", blank, kept, e.op("Expand", e.literal(True, DType.BOOL), count))
