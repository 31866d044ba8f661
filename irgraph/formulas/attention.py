"""Softmax under a mask, and dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from irgraph import ops
from irgraph.formulas.arithmetic import exp, log
from irgraph.formulas.linear import matmul, offsets
from irgraph.formulas.movement import repeat
from irgraph.ir import dims
from irgraph.ir.axes import invert, normalize_axis
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


def softmax(
    b: Builder,
    x: Value,
    axis: int | Iterable[int] | None = -1,
    kind: type[ops.AlongAxis] = ops.Softmax,
) -> Value:
    """Over one axis, several together, or all."""
    listed = range(x.rank) if axis is None else [axis] if isinstance(axis, int) else axis
    axes = sorted({normalize_axis(each, x.rank) for each in listed})
    if len(axes) == 1:
        return b.emit(kind(x, axes[0]))
    others = [each for each in range(x.rank) if each not in axes]
    moved = b.transpose(x, others + axes)
    kept, merged = moved.shape[: len(others)], moved.shape[len(others) :]
    result = b.emit(kind(b.reshape(moved, (*kept, dims.product(merged))), len(others)))
    return b.transpose(b.reshape(result, moved.shape), invert((*others, *axes)))


@dataclass(frozen=True)
class Masking:
    """How a mask enters a softmax."""

    replaces: bool
    """Whether a masked score is replaced by a very low one, rather than lowered by it."""
    zeroes: bool = False
    """Whether the masked weights are set to zero afterwards."""
    absolute: bool = False
    """Whether "very low" is near the type's limit, rather than -1e9."""

    def softmax(self, b: Builder, scores: Value, mask: Value | None, axes: Sequence[int]) -> Value:
        if mask is None:
            return softmax(b, scores, axes)
        usual, least = (-3e4, -45850) if scores.dtype is DType.F16 else (-1e9, -2.37e38)
        low = b.constant(least if self.absolute else usual, scores.dtype)
        if self.replaces:
            scores = b.where(mask, scores, low)
        elif mask.dtype is DType.BOOL:
            scores = b.add(scores, b.where(mask, 0, low))
        else:
            scores = b.add(scores, b.mul(b.sub(1, b.cast(mask, scores.dtype)), low))
        if len(axes) == 1 or self.zeroes:
            weights = softmax(b, scores, axes)
            return b.where(mask, weights, 0) if self.zeroes else weights
        # Keras's formula for several axes rounds each weight of a wholly masked query to 1.
        peak = b.reduce(ops.ReduceMax, scores, axes, keepdims=True)
        total = b.reduce(ops.ReduceSum, exp(b, b.sub(scores, peak)), axes, keepdims=True)
        return exp(b, b.sub(scores, b.add(log(b, total), peak)))


def causal_mask(b: Builder, queries: Dim, keys: Dim) -> Value:
    return b.less(offsets(b, queries, keys), 1)


def joint_mask(b: Builder, masks: Iterable[Value | None]) -> Value | None:
    """What all the masks allow, if there are any."""
    present = [b.cast(mask, DType.BOOL) for mask in dict.fromkeys(masks) if mask is not None]
    return reduce(lambda x, y: b.emit(ops.And(x, y)), present) if present else None


def attend(
    b: Builder,
    parts: Sequence[Value],
    axes: Sequence[int],
    mask: Value | None,
    masking: Masking,
    scale: float | None = None,
    bias: Value | None = None,
    dropout: float = 0.0,
) -> tuple[Value, Value]:
    """The result and the weights, for a query, key and value of the shape (..., heads, size).

    `axes` attend. The mask, bias and weights are (other axes, heads, query's axes, key's axes).
    A group of the query's heads may share one head of the key and the value.
    """
    query, rank, count = parts[0], parts[0].rank, len(axes)
    (heads, size), batch = query.shape[-2:], [a for a in range(rank - 1) if a not in axes]
    order = (*batch, *axes, rank - 1)

    def matrices(x: Value) -> Value:
        x = x if x.shape[-2] in (1, heads) else repeat(b, x, rank - 2, heads // x.shape[-2])
        rows = dims.product(x.shape[axis] for axis in axes)
        return b.reshape(b.transpose(x, order), (*(x.shape[a] for a in batch), rows, x.shape[-1]))

    if scale is None and isinstance(size, int):
        scale = 1 / math.sqrt(size)
    factor = b.emit(ops.Rsqrt(b.sizes(size, query.dtype))) if scale is None else scale
    q, k, v = map(matrices, (b.mul(query, factor), *parts[1:]))
    products = matmul(b, q, k, swap_y=True)
    leading, positions = products.shape[:-2], [x.shape[axis] for x in parts[:2] for axis in axes]
    scores = b.reshape(products, (*leading, *positions))
    weights = masking.softmax(b, b.add(scores, bias) if bias else scores, mask, range(-count, 0))
    kept = b.emit(ops.Dropout(weights, dropout)) if dropout else weights
    y = matmul(b, b.reshape(kept, products.shape), v)
    y = b.reshape(y, (*leading, *positions[:count], v.shape[-1]))
    return b.transpose(y, invert(order)), weights
