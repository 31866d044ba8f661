"""Non-maximum suppression in the forms that detectors use."""

from __future__ import annotations

import math
from typing import NamedTuple

from irgraph import ops
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.detection import best_first, overlaps_with, pick_greedily
from irgraph.transform.builder import Builder


class Thresholds(NamedTuple):
    """Scalars. A box is kept if it overlaps no better one by more, and has a higher score."""

    overlap: Value
    score: Value

    def as_floats(self, b: Builder) -> Thresholds:
        return Thresholds(*(b.cast(b.reshape(each, ()), DType.F32) for each in self))


def suppress(b: Builder, boxes: Value, scores: Value, limit: Dim, thresholds: Thresholds) -> Value:
    """The positions of the boxes that are kept, best first."""
    boxes, scores, symbol = b.cast(boxes, DType.F32), b.cast(scores, DType.F32), _symbol(b)
    overlap, least = map(ops.constant_scalar, thresholds)
    if isinstance(limit, int) and overlap is not None and least is not None:
        return b.emit(ops.NonMaxSuppression(boxes, scores, symbol, limit, overlap, least))
    lines = b.expand_dims(boxes, 0), b.expand_dims(scores, 0, 1)
    kept = b.emit(ops.KeptBoxes(*lines, *thresholds.as_floats(b), limit))
    return best_first(b, b.squeeze(kept, [0, 1]), scores, symbol)


def suppress_softly(
    b: Builder,
    boxes: Value,
    scores: Value,
    limit: Dim,
    thresholds: Thresholds,
    sigma: Value,
    always_drops: bool = False,
) -> tuple[Value, Value]:
    """The positions and final scores, where a box scales down those that it overlaps.

    A `sigma` of 0 means plain suppression; with any other, the threshold of overlap is unused,
    unless it `always_drops`.
    """
    boxes, scores, sigma = (b.cast(each, DType.F32) for each in (boxes, scores, sigma))
    most_overlap, least = thresholds.as_floats(b)
    overlaps, is_soft = overlaps_with(b, b.expand_dims(boxes, 0)), b.less(0, sigma)
    rate = b.where(is_soft, b.div(-0.5, sigma), 0)
    most_overlap = most_overlap if always_drops else b.where(is_soft, math.inf, most_overlap)

    def decay(b: Builder, scores: Value, best: Value) -> Value:
        overlap = overlaps(b, best)
        scaled = b.mul(scores, b.emit(ops.Exp(b.mul(b.mul(rate, overlap), overlap))))
        is_out = b.binary(ops.Or, b.less(most_overlap, overlap), b.equal(scores, -math.inf))
        return b.where(is_out, -math.inf, scaled)

    lines = pick_greedily(b, b.expand_dims(scores, 0, 1), least, limit, decay)
    kept, final = (b.squeeze(line, [0, 1]) for line in lines)
    positions = best_first(b, kept, b.minimum(final, scores), _symbol(b))
    return positions, b.emit(ops.Gather(final, positions))


def suppress_by_overlaps(
    b: Builder, overlaps: Value, scores: Value, limit: Dim, thresholds: Thresholds
) -> Value:
    """Like `suppress`, where `overlaps[i, j]` says how far box i overlaps a better box j."""
    most_overlap, least = thresholds.as_floats(b)
    clashes = b.less(most_overlap, b.pad(b.transpose(overlaps, (1, 0)), {0: (0, 1), 1: (0, 1)}))

    def drop(b: Builder, scores: Value, best: Value) -> Value:
        return b.where(b.emit(ops.Gather(clashes, b.squeeze(best, [0]))), -math.inf, scores)

    return best_first(b, pick_greedily(b, scores, least, limit, drop)[0], scores, _symbol(b))


def _symbol(b: Builder) -> str:
    return b.graph.fresh_symbol("kept")


class Detections(NamedTuple):
    """A fixed number for each image, best first. Past the `valid` ones, all are zeros."""

    boxes: Value
    scores: Value
    classes: Value
    valid: Value


def suppress_by_class(
    b: Builder, boxes: Value, scores: Value, per_class: Dim, total: Dim, thresholds: Thresholds
) -> Detections:
    """`scores` is (images, n, classes), and `boxes` is (images, n, 1 or classes, 4)."""
    images, count, classes = scores.shape
    kinds = boxes.shape[2]
    boxes, scores = b.transpose(boxes, (0, 2, 1, 3)), b.transpose(scores, (0, 2, 1))
    lines = (
        b.reshape(boxes, (images * kinds, count, 4)),
        b.reshape(scores, (images * kinds, classes if kinds == 1 else 1, count)),
    )
    kept = b.emit(ops.KeptBoxes(*lines, *thresholds.as_floats(b), per_class))
    ranking = b.reshape(b.where(kept, lines[1], -math.inf), (images, classes * count))
    lacking = dims.maximum(total - classes * count, 0)
    best, places = b.emit_all(ops.TopK(b.pad(ranking, {1: (0, lacking)}, value=-math.inf), total))
    is_valid = b.less(-math.inf, best)
    places = b.where(is_valid, places, 0)
    labels = b.div(places, dims.maximum(count, 1, empty=True))
    rows = b.sub(places, b.mul(labels, count)) if kinds == 1 else places
    table = b.pad(b.reshape(boxes, (images, kinds * count, 4)), {1: (0, 1)})
    rows = b.where(is_valid, rows, kinds * count)
    return Detections(
        b.emit(ops.GatherND(table, b.expand_dims(rows, 2), 1)),
        b.where(is_valid, best, 0),
        labels,
        b.reduce(ops.ReduceSum, b.cast(is_valid, DType.I64), [1]),
    )
