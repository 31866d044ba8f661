"""Non-maximum suppression."""

from __future__ import annotations

import math

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_NO_LIMIT = 2**31 - 1
_MAX_UNROLLED = 4096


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
    if soft_nms_sigma is not None and op.number(soft_nms_sigma) != 0:
        raise UnsupportedError("soft suppression is not supported; soft_nms_sigma must be 0")
    limit = op.size(max_output_size)
    kept = b.emit(
        ops.NonMaxSuppression(
            b.cast(boxes, DType.F32),
            b.cast(scores, DType.F32),
            op.new_symbol(),
            limit if isinstance(limit, int) else _NO_LIMIT,
            op.number(iou_threshold) if iou_threshold else op.attribute("iou_threshold", 0.5),
            op.number(score_threshold) if score_threshold else -math.inf,
        )
    )
    kept = kept if isinstance(limit, int) else b.slice(kept, 0, stop=limit)
    (count,) = kept.shape
    results = [b.cast(kept, DType.I32)]
    if op.type == "NonMaxSuppressionV5":
        results.append(b.emit(ops.Gather(scores, kept)))
    if op.attribute("pad_to_max_output_size", False):
        results = [b.pad(result, {0: (0, limit - count)}) for result in results]
    return [*results, b.sizes(count, DType.I32)]


@tf_op("CombinedNonMaxSuppression")
def combined_suppression(
    op: TFOp,
    b: Builder,
    boxes: Value,
    scores: Value,
    max_size_per_class: Value,
    max_total_size: Value,
    iou_threshold: Value,
    score_threshold: Value,
) -> list[Value]:
    batch, _, classes = scores.shape
    if not (isinstance(batch, int) and isinstance(classes, int)) or batch * classes > _MAX_UNROLLED:
        raise UnsupportedError(
            f"the batch and the classes need fixed sizes whose product is at most {_MAX_UNROLLED}"
        )
    per_class, total = op.integer(max_size_per_class), op.integer(max_total_size)
    total = min(total, per_class * classes) if op.attribute("pad_per_class", False) else total
    thresholds = op.number(iou_threshold), op.number(score_threshold)

    def survivors(image: int, label: int) -> Value:
        """A row of box, score, class and 1 for each box that is kept."""
        own_boxes = b.index(b.index(boxes, 0, image), 1, 0 if boxes.shape[2] == 1 else label)
        own_scores = b.index(b.index(scores, 0, image), 1, label)
        kept = b.emit(
            ops.NonMaxSuppression(own_boxes, own_scores, op.new_symbol(), per_class, *thresholds)
        )
        rows = b.emit(ops.Gather(b.concat([own_boxes, b.expand_dims(own_scores, 1)], 1), kept))
        return b.concat(
            [rows, b.broadcast_to(b.constant([label, 1], rows.dtype), (*kept.shape, 2))], 1
        )

    def best(image: int) -> Value:
        rows = b.concat([survivors(image, label) for label in range(classes)], 0)
        ranking = b.pad(b.index(rows, 1, 4), {0: (0, total)}, value=-math.inf)
        order = b.emit_all(ops.TopK(ranking, total))[1]
        return b.emit(ops.Gather(b.pad(rows, {0: (0, total)}), order))

    table = b.stack([best(image) for image in range(batch)], 0)
    corners = b.narrow(table, 2, 0, 4)
    corners = b.emit(ops.Clip(corners, 0.0, 1.0)) if op.attribute("clip_boxes", True) else corners
    valid = b.cast(b.reduce(ops.ReduceSum, b.index(table, 2, 6), [1]), DType.I32)
    return [corners, b.index(table, 2, 4), b.index(table, 2, 5), valid]
