"""Where the stored elements of a sparse tensor belong.

The axes, some of them cut into blocks, form the levels of a tree. A dense level has every child.
A sparse one lists the children of all its parents in a row, and where those of each begin.
"""

from __future__ import annotations

import math

import numpy as np

from irgraph.frontends.tflite.files.tables import Table, pick
from irgraph.ir.types import Array

_INDEX_TYPES = ("<i4", "<u2", "u1")


def stored_positions(sparsity: Table, shape: tuple[int, ...], limit: int) -> Array:
    """The row-major position of each element. No level has more than `limit` nodes."""
    order, blocked, levels = sparsity.integers(0), sparsity.integers(1), sparsity.tables(2)
    rank = len(shape)
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order):
        raise ValueError("its sparse levels do not fit its axes")
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked, start=rank):
        block = levels[order.index(inner)].number(1)
        if block < 1 or pick(sizes[:rank], axis, "axis") % block:
            raise ValueError(f"blocks of {block} do not divide axis {axis}")
        sizes += [block]
        strides += [strides[axis]]
        sizes[axis] //= block
        strides[axis] *= block
    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.number(0, "b"):
            counts, children = _sparse_level(level, positions.size, sizes[axis])
            positions = np.repeat(positions, counts) + children * strides[axis]
        elif level.number(1) != sizes[axis] or max(positions.size, 1) * sizes[axis] > limit:
            raise ValueError("a dense level does not fit its axis, or is larger than the file")
        else:
            positions = (positions[:, None] + np.arange(sizes[axis]) * strides[axis]).reshape(-1)
        level.budget.spend(positions.nbytes)
    return positions


def _sparse_level(level: Table, parents: int, size: int) -> tuple[Array, Array]:
    """The number of children of each parent, and their indices."""
    starts, children = _indices(level, 2), _indices(level, 4)
    counts = np.diff(starts)
    if starts.size != parents + 1 or starts[0] or starts[-1] != children.size or (counts < 0).any():
        raise ValueError("the segments of a sparse level do not fit its indices")
    if ((children < 0) | (children >= size)).any():
        raise ValueError(f"a sparse index is outside an axis of size {size}")
    return counts, children


def _indices(level: Table, union: int) -> Array:
    dtype, table = pick(_INDEX_TYPES, level.number(union, "b") - 1, "type"), level.table(union + 1)
    if table is None:
        raise ValueError("a sparse level has no indices")
    return table.array(0, dtype).astype(np.int64)
