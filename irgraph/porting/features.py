"""The order of flattened features.

Keras flattens an image as H, W, C, and a channels-first model as C, H, W. The layers that read
such a vector, or that make one which is reshaped into an image, need their weights shuffled.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from irgraph import ops
from irgraph.ir.axes import channels_first, channels_last
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.types import Array
from irgraph.ops.gap import Gap
from irgraph.transform.labelling import order_following_operands

_PER_FEATURE = (ops.Unary, ops.BatchNorm, ops.LayerNorm, ops.PRelu, ops.Softmax, ops.LogSoftmax)
_MIXING = (ops.Dense, ops.Recurrent, ops.Convolution)


@dataclass
class FeatureOrders:
    """How the values of a graph lie in a model that keeps its channels first."""

    images: set[Value] = field(default_factory=set)
    """What comes from a convolution or a pool, and still has its axes."""
    tokens: set[Value] = field(default_factory=set)
    """Images after a layer that needs the channels last, which may or may not be moved back."""
    after_gaps: set[Value] = field(default_factory=set)
    """Images that unknown code has made, so that their axes may be in any order."""
    shuffles: dict[Value, Array] = field(default_factory=dict)
    """For each place on the last axis there, the place in the source."""
    uncertain: set[Value] = field(default_factory=set)
    """Where the order depends on how the other model is written."""

    @classmethod
    def of(cls, graph: Graph) -> FeatureOrders:
        orders = cls()
        for node in graph:
            orders._visit(node)
        return orders

    def _visit(self, node: Node) -> None:
        op, result = node.op, node.result
        followed = [op.x] if isinstance(op, ops.Transpose) else order_following_operands(node)
        is_positionwise = isinstance(op, ops.Dense | ops.LayerNorm)
        if isinstance(op, Gap):
            self._bridge(op.values, result)
        elif isinstance(op, ops.Spatial) or not self.images.isdisjoint(followed or ()):
            self.images.add(result)
            if followed and self.tokens.issuperset(self.images.intersection(followed)):
                self.tokens.add(result)
            if not self.after_gaps.isdisjoint(followed or ()):
                self.after_gaps.add(result)
        elif is_positionwise and op.operands[0] in self.images:
            self.images.add(result)
            self.tokens.add(result)
        elif isinstance(op, ops.Reshape) and op.x in self.images:
            self._flatten(op.x, result)
        elif isinstance(op, ops.Reshape) and op.x.rank == 2 and _is_convolved(result):
            self._unflatten(op.x, result)
        elif not isinstance(op, _MIXING):
            self._carry(node)

    def _bridge(self, values: tuple[Value, ...], result: Value) -> None:
        """Unknown code may flatten an image, make one, or treat its features in any order."""
        images = self.images.intersection(values)
        is_pooled = result.rank == 2 and any(x.shape[-1] == result.shape[-1] for x in images)
        if images and result.rank > 2:
            self.images.add(result)
            self.after_gaps.add(result)
        elif not is_pooled and (images or any(map(self._is_reordered, values))):
            self.uncertain.add(result)
        if _is_convolved(result):
            for flat in (value for value in values if value.rank == 2):
                self.uncertain.update(_since_dense(flat))

    def _is_reordered(self, value: Value) -> bool:
        return value in self.shuffles or value in self.uncertain

    def _flatten(self, image: Value, flat: Value) -> None:
        labels = image.type.axes
        if image in self.after_gaps:
            if flat.shape[-1:] != image.shape[-1:]:
                self.uncertain.add(flat)
            return
        if flat.rank == 0 or sorted(labels) != sorted(channels_first(max(3, min(image.rank, 5)))):
            return
        if flat.rank == 2 and not all(isinstance(size, int) for size in image.shape[1:]):
            self._flatten_free(image, flat)
            return
        for first in range(1, image.rank - 1):
            if (shuffle := _shuffle(image, first, labels)) is None:
                continue
            if len(shuffle) == flat.shape[-1]:
                self.shuffles[flat] = shuffle
                # Code that keeps an axis apart merges the rest in any order.
                if first > 1 or image in self.tokens:
                    self.uncertain.add(flat)
                return

    def _flatten_free(self, image: Value, flat: Value) -> None:
        """With the channels last, the order depends only on how many pixels there are."""
        features, channels = flat.shape[1], image.shape[-1]
        if not image.type.axes.endswith("C") or features == channels:
            return
        if not (isinstance(features, int) and isinstance(channels, int)) or features % channels:
            self.uncertain.add(flat)
            return
        self.shuffles[flat] = np.arange(features).reshape(-1, channels).T.reshape(-1)
        if image in self.tokens:
            self.uncertain.add(flat)

    def _unflatten(self, flat: Value, image: Value) -> None:
        shuffle = _shuffle(image, 1, image.type.axes)
        if shuffle is None or len(shuffle) != flat.shape[-1]:
            return
        if chain := _since_dense(flat):
            self.shuffles.update(dict.fromkeys(chain, shuffle))
            if any(value.user_count > 1 or value.producer(Gap) for value in chain):
                self.uncertain.update(chain)

    def _carry(self, node: Node) -> None:
        op, result = node.op, node.result
        if not self.uncertain.isdisjoint(op.operands):
            self.uncertain.update(node.results)
        known = [self.shuffles[value] for value in op.operands if value in self.shuffles]
        if not known:
            return
        if isinstance(op, ops.Concat) and op.axis == result.rank - 1:
            shuffle = self._concatenated(op.values)
        else:
            shuffle = known[0] if self._keeps(node, known[0]) else None
        if shuffle is None:
            self.uncertain.update(node.results)
        else:
            self.shuffles[result] = shuffle

    def _concatenated(self, values: tuple[Value, ...]) -> Array | None:
        parts, offset = [], 0
        for value in values:
            if not isinstance(size := value.shape[-1], int):
                return None
            parts.append(offset + self.shuffles.get(value, np.arange(size)))
            offset += size
        return np.concatenate(parts)

    def _keeps(self, node: Node, shuffle: Array) -> bool:
        """Whether the op treats all features alike, or has a weight for each that can move too."""
        if node.result.shape[-1:] != (len(shuffle),):
            return False
        if isinstance(node.op, (*_PER_FEATURE, ops.Reshape)):
            return True
        return isinstance(node.op, ops.Elementwise) and all(
            value.shape[-1:] in ((), (1,)) or np.array_equal(self.shuffles.get(value, ()), shuffle)
            for value in node.op.operands
        )


def _since_dense(flat: Value) -> list[Value]:
    """The values from a dense layer's result to this one, if the features may stay in place."""
    chain = [flat]
    while (node := chain[-1].node) and isinstance(node.op, (*_PER_FEATURE, Gap)):
        if not node.op.operands:
            break
        chain.append(node.op.operands[0])
    return chain if chain[-1].producer(ops.Dense) else []


def _is_convolved(value: Value) -> bool:
    """Whether this is a channels-last image that a convolution or its kin will read."""
    if not (3 <= value.rank <= 5 and value.type.axes == channels_last(value.rank)):
        return False
    pending, seen = [value], set()
    while pending:
        for user in pending.pop().users:
            if isinstance(user.op, ops.Spatial):
                return True
            if user.results and user not in seen and order_following_operands(user):
                seen.add(user)
                pending.append(user.result)
    return False


def _shuffle(image: Value, first: int, labels: str) -> Array | None:
    """For the axes from `first` on, merged into one. None if no element changes its place."""
    sizes = [size for size in image.shape[first:] if isinstance(size, int)]
    if len(sizes) != image.rank - first:
        return None
    merged = labels[first:]
    perm = [merged.index(label) for label in channels_first(image.rank) if label in merged]
    places = np.arange(math.prod(sizes))
    shuffle = places.reshape(sizes).transpose(perm).reshape(-1)
    return None if np.array_equal(shuffle, places) else shuffle
