"""Choosing among detected boxes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.op import Env, Op
from irgraph.ir.types import Array, DType, TensorType
from irgraph.ops.binary import And, Or
from irgraph.ops.constants import Range
from irgraph.ops.indexing import Gather, GatherElements, NonZero
from irgraph.ops.reductions import ArgMax, ReduceMax, TopK
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder


@record
class NonMaxSuppression(Op):
    """The int64 positions of the best boxes that do not overlap a better one, best first.

    `boxes` is (n, 4), each two opposite corners as y, x, y, x. A box is kept if its score is above
    `score_threshold`, and its intersection over union with each kept box is at most
    `iou_threshold`. The number kept, at most `limit`, becomes the free size `symbol`.
    """

    boxes: Value
    scores: Value
    symbol: str
    limit: int
    iou_threshold: float
    score_threshold: float = -math.inf

    @property
    def defined_symbols(self) -> tuple[str, ...]:
        return (self.symbol,)

    def infer(self) -> TensorType:
        self.require(self.scores.rank == 1 and self.scores.dtype is DType.F32, "scores is f32[n]")
        expected = TensorType(DType.F32, (self.scores.shape[0], 4))
        self.require(self.boxes.type.agrees_with(expected), f"boxes must be {expected}")
        self.require(self.symbol.startswith(dims.DATA_DEPENDENT), "the symbol must start with $")
        return TensorType(DType.I64, [dims.symbol(self.symbol)])

    def evaluate(self, env: Env) -> Array:
        thresholds = self.iou_threshold, self.score_threshold
        return _best_boxes(env[self.boxes], env[self.scores], self.limit, *thresholds)

    def decompose(self, b: Builder) -> Value:
        boxes, scores = b.expand_dims(self.boxes, 0), b.expand_dims(self.scores, 0, 1)
        overlap, least = (b.constant(float(x)) for x in (self.iou_threshold, self.score_threshold))
        kept = b.emit(KeptBoxes(boxes, scores, overlap, least, self.limit))
        return best_first(b, b.squeeze(kept, [0, 1]), self.scores, self.symbol)


@record
class KeptBoxes(Op):
    """Whether `non_max_suppression` keeps each box, for each image and each class on its own.

    `boxes` is (images, n, 4). `scores` and the result are (images, classes, n). The thresholds
    are scalars.
    """

    boxes: Value
    scores: Value
    iou_threshold: Value
    score_threshold: Value
    limit: Dim

    def infer(self) -> TensorType:
        scores = self.scores
        self.require(scores.rank == 3 and scores.dtype is DType.F32, "scores is f32[images,c,n]")
        expected = TensorType(DType.F32, (scores.shape[0], scores.shape[2], 4))
        self.require(self.boxes.type.agrees_with(expected), f"boxes must be {expected}")
        for threshold in (self.iou_threshold, self.score_threshold):
            self.require(threshold.type == TensorType(DType.F32, ()), "a threshold is f32[]")
        return TensorType(DType.BOOL, scores.shape)

    def evaluate(self, env: Env) -> Array:
        boxes, scores = env[self.boxes], env[self.scores]
        options = env.size(self.limit), env[self.iou_threshold], env[self.score_threshold]
        kept = np.zeros(scores.shape, bool)
        for line in np.ndindex(scores.shape[:2]):
            kept[line][_best_boxes(boxes[line[0]], scores[line], *options)] = True
        return kept

    def decompose(self, b: Builder) -> Value:
        overlaps = overlaps_with(b, self.boxes)

        def suppress(b: Builder, scores: Value, best: Value) -> Value:
            return b.where(b.less(self.iou_threshold, overlaps(b, best)), -math.inf, scores)

        return pick_greedily(b, self.scores, self.score_threshold, self.limit, suppress)[0]


def _best_boxes(
    boxes: Array, scores: Array, limit: int, iou_threshold: float | Array, least: float | Array
) -> Array:
    corners = boxes.reshape(-1, 2, 2)
    low, high = corners.min(1), corners.max(1)
    areas = (high - low).prod(1)
    kept: list[int] = []
    for box in np.argsort(-scores, kind="stable"):
        if len(kept) >= limit or not scores[box] > least:
            break
        sides = np.minimum(high[kept], high[box]) - np.maximum(low[kept], low[box])
        shared = np.maximum(sides, 0).prod(1)
        if not (shared / (areas[kept] + areas[box] - shared) > iou_threshold).any():
            kept.append(box)
    return np.array(kept, np.int64)


def best_first(b: Builder, kept: Value, scores: Value, symbol: str) -> Value:
    """The positions at which a vector is true, by falling score. Their number becomes `symbol`."""
    positions = b.emit(NonZero(kept, symbol))
    order = b.emit_all(TopK(b.emit(Gather(scores, positions)), positions.shape[0]))[1]
    return b.emit(Gather(positions, order))


def overlaps_with(b: Builder, boxes: Value) -> Callable[[Builder, Value], Value]:
    """For `pick_greedily`: the intersection over union of each line's best box with every box."""
    y1, x1, y2, x2 = b.split(b.transpose(b.pad(boxes, {1: (0, 1)}), (0, 2, 1)), 1, 4)
    edges = [side(p, q) for p, q in ((y1, y2), (x1, x2)) for side in (b.minimum, b.maximum)]
    areas = b.mul(b.sub(edges[1], edges[0]), b.sub(edges[3], edges[2]))

    def overlaps(b: Builder, best: Value) -> Value:
        def of_best(row: Value) -> Value:
            picked = GatherElements(row, b.transpose(best, (0, 2, 1)), 2)
            return b.transpose(b.emit(picked), (0, 2, 1))

        height, width = (
            b.maximum(b.sub(b.minimum(high, of_best(high)), b.maximum(low, of_best(low))), 0)
            for low, high in (edges[:2], edges[2:])
        )
        shared = b.mul(height, width)
        union = b.sub(b.add(areas, of_best(areas)), shared)
        return b.where(b.less(0, shared), b.div(shared, union), 0)

    return overlaps


def pick_greedily(
    b: Builder,
    scores: Value,
    least: Value,
    limit: Dim,
    lower: Callable[[Builder, Value, Value], Value],
) -> tuple[Value, Value]:
    """Up to `limit` times, take the best of each line if its score is above `least`.

    `lower(b, scores, best)` gives the scores after that. There, each line has a spare last cell,
    so that none is empty. The results say which cells were taken, and with what scores.
    """
    count, last = scores.shape[-1], scores.rank - 1
    cells = b.emit(Range(count + 1))
    given = b.pad(b.where(b.less(least, scores), scores, -math.inf), {-1: (0, 1)}, value=-math.inf)

    def pick(
        b: Builder, states: Sequence[Value], turn: Sequence[Value]
    ) -> tuple[list[Value], list[Value]]:
        current, taken = states
        # Scaling down raises a negative score, but it does not move up the queue for that.
        waiting = b.where(taken, -math.inf, b.minimum(current, given))
        best = b.emit(ArgMax(waiting, last))
        is_good = b.less(least, b.emit(ReduceMax(waiting, (last,))))
        chosen = b.binary(And, b.equal(cells, best), b.binary(And, is_good, b.less(turn[0], limit)))
        taken = b.binary(Or, taken, chosen)
        return [b.where(taken, current, lower(b, current, best)), taken], []

    turns = b.emit(Range(dims.maximum(dims.minimum(limit, count), 1, empty=True)))
    (final, taken), _ = b.scan(pick, [given, b.full(given.shape, False, DType.BOOL)], [turns])
    return b.narrow(taken, -1, 0, count), b.narrow(final, -1, 0, count)
