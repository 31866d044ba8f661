"""Non-maximum suppression."""

from __future__ import annotations

import math

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.converters import tf_op
from irgraph.frontends.tensorflow.operation import TFOp
from irgraph.ir.builder import Builder
from irgraph.ir.graph import Value
from irgraph.ir.types import DType

_NO_LIMIT = 2**31 - 1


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
