"""Non-maximum suppression, and the end of the SSD detectors."""

from __future__ import annotations

import math

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas import detection
from irgraph.frontends.tflite.convert.converters import converts
from irgraph.frontends.tflite.convert.operation import LiteOp
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_MAX_CLASSES, _MAX_DETECTIONS = 1 << 11, 1 << 16


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(
    op: LiteOp,
    b: Builder,
    boxes: Value,
    scores: Value,
    limit: Value,
    iou_threshold: Value,
    score_threshold: Value,
    sigma: Value | None = None,
) -> list[Value]:
    most, thresholds = op.integer(limit), detection.Thresholds(iou_threshold, score_threshold)
    if sigma and ops.constant_scalar(sigma) != 0:
        sigma = b.reshape(sigma, ())
        kept, final = detection.suppress_softly(b, boxes, scores, most, thresholds, sigma, True)
    else:
        kept = detection.suppress(b, boxes, scores, most, thresholds)
        final = b.emit(ops.Gather(scores, kept))
    results = [b.cast(kept, DType.I32), *([final] if sigma else [])]
    (count,) = kept.shape
    return [*(b.pad(each, {0: (0, most - count)}) for each in results), b.sizes(count, DType.I32)]


@converts("TFLite_Detection_PostProcess")
def detections(op: LiteOp, b: Builder, codes: Value, scores: Value, anchors: Value) -> list[Value]:
    """The boxes, classes and scores of one image, filled up with zeros, and their number."""
    classes, most = int(op.setting("num_classes")), int(op.setting("max_detections"))
    background = scores.shape[-1] - classes
    if background not in (0, 1) or not (classes > 0 and 0 < most <= _MAX_DETECTIONS):
        raise ModelError(f"{classes} classes and {most} detections do not fit {scores.type}")
    if op.setting("max_classes_per_detection") != 1:
        raise UnsupportedError("max_classes_per_detection must be 1")
    boxes = _decoded(op, b, b.slice(b.squeeze(codes, [0]), 1, stop=4), anchors)
    scores = b.slice(b.squeeze(scores, [0]), 1, background)
    # A score that equals the threshold counts.
    least = float(np.nextafter(np.float32(op.setting("nms_score_threshold")), np.float32(-np.inf)))

    def survivors(scores: Value, labels: Value, limit: int) -> Value:
        """A row of box, class, score and 1 for each box that is kept."""
        iou = op.setting("nms_iou_threshold")
        kept = b.emit(ops.NonMaxSuppression(boxes, scores, op.new_symbol(), limit, iou, least))
        facts = b.stack([b.emit(ops.Gather(each, kept)) for each in (labels, scores)], 1)
        return b.pad(b.concat([b.emit(ops.Gather(boxes, kept)), facts], 1), {1: (0, 1)}, value=1)

    if op.setting("use_regular_nms", False):
        if classes > _MAX_CLASSES:
            raise UnsupportedError(f"use_regular_nms is supported for {_MAX_CLASSES} classes")
        limit, count = int(op.setting("detections_per_class", 100)), scores.shape[:1]
        each = (survivors(b.index(scores, 1, n), b.full(count, n), limit) for n in range(classes))
        rows = b.concat(list(each), 0)
        ranking = b.pad(b.index(rows, 1, 5), {0: (0, most)}, value=-math.inf)
        order = b.emit_all(ops.TopK(ranking, most))[1]
    else:
        labels = b.cast(b.squeeze(b.emit(ops.ArgMax(scores, 1)), [1]), DType.F32)
        rows = survivors(b.reduce(ops.ReduceMax, scores, [1]), labels, most)
        order = b.emit(ops.Range(most))
    table = b.expand_dims(b.emit(ops.Gather(b.pad(rows, {0: (0, most)}), order)), 0)
    found = b.reduce(ops.ReduceSum, b.index(table, 2, 6), [1])
    return [b.narrow(table, 2, 0, 4), b.index(table, 2, 4), b.index(table, 2, 5), found]


def _decoded(op: LiteOp, b: Builder, codes: Value, anchors: Value) -> Value:
    """Corners, from centres and logarithmic sizes that are relative to the anchors."""
    scales = b.constant([op.setting(f"{name}_scale") for name in "yxhw"], DType.F32)
    (shift, growth), (middle, size) = b.split(b.div(codes, scales), 1, 2), b.split(anchors, 1, 2)
    centre = b.add(b.mul(shift, size), middle)
    half = b.mul(b.mul(b.emit(ops.Exp(growth)), 0.5), size)
    return b.concat([b.sub(centre, half), b.add(centre, half)], 1)
