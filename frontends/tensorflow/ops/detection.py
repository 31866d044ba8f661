"""Non-maximum suppression."""

from __future__ import annotations

import math

from irgraph import ops
from irgraph.formulas import detection
from irgraph.formulas.detection import Thresholds
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir import dims
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


@tf_op(*(f"NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4", "V5")))
def non_max_suppression(
    op: TFOp,
    b: Builder,
    boxes: Value,
    scores: Value,
    max_output_size: Value,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    soft_nms_sigma: Value | None = None,
) -> list[Value]:
    limit = op.size(max_output_size)
    thresholds = Thresholds(
        iou_threshold or b.constant(op.attribute("iou_threshold", 0.5)),
        score_threshold or b.constant(-math.inf),
    )
    if soft_nms_sigma is None or ops.constant_scalar(soft_nms_sigma) == 0:
        kept = detection.suppress(b, boxes, scores, limit, thresholds)
        final = b.emit(ops.Gather(scores, kept))
    else:
        kept, final = detection.suppress_softly(b, boxes, scores, limit, thresholds, soft_nms_sigma)
    (count,) = kept.shape
    results = [b.cast(kept, DType.I32)]
    if op.type == "NonMaxSuppressionV5":
        results.append(b.cast(final, scores.dtype))
    if op.attribute("pad_to_max_output_size", False):
        results = [b.pad(result, {0: (0, limit - count)}) for result in results]
    return [*results, b.sizes(count, DType.I32)]


@tf_op("NonMaxSuppressionWithOverlaps")
def suppression_by_overlaps(
    op: TFOp, b: Builder, overlaps: Value, scores: Value, max_output_size: Value, *limits: Value
) -> Value:
    limit, thresholds = op.size(max_output_size), Thresholds(*limits)
    return b.cast(detection.suppress_by_overlaps(b, overlaps, scores, limit, thresholds), DType.I32)


@tf_op("CombinedNonMaxSuppression")
def combined_suppression(
    op: TFOp,
    b: Builder,
    boxes: Value,
    scores: Value,
    max_size_per_class: Value,
    max_total_size: Value,
    *limits: Value,
) -> list[Value]:
    per_class, total = op.size(max_size_per_class), op.size(max_total_size)
    if op.attribute("pad_per_class", False):
        total = dims.minimum(total, per_class * scores.shape[2])
    found = detection.suppress_by_class(b, boxes, scores, per_class, total, Thresholds(*limits))
    clips = op.attribute("clip_boxes", True)
    corners = b.emit(ops.Clip(found.boxes, 0.0, 1.0)) if clips else found.boxes
    return [corners, found.scores, b.cast(found.classes, DType.F32), b.cast(found.valid, DType.I32)]
