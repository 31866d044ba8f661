"""Choosing among detected boxes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from irgraph.ir import dims
from irgraph.ir.op import Env, Op
from irgraph.ir.types import Array, DType, TensorType
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value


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
        corners, scores = env[self.boxes].reshape(-1, 2, 2), env[self.scores]
        low, high = corners.min(1), corners.max(1)
        areas = (high - low).prod(1)
        kept: list[int] = []
        for box in np.argsort(-scores, kind="stable"):
            if len(kept) == self.limit or scores[box] <= self.score_threshold:
                break
            sides = np.minimum(high[kept], high[box]) - np.maximum(low[kept], low[box])
            shared = np.maximum(sides, 0).prod(1)
            if not (shared / (areas[kept] + areas[box] - shared) > self.iou_threshold).any():
                kept.append(box)
        return np.array(kept, np.int64)
