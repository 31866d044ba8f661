"""Ops that pick elements by index. Indices are int32 or int64, and lie in [0, size)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from irgraph.errors import IRError
from irgraph.ir import dims
from irgraph.ir.axes import Permutation
from irgraph.ir.dims import Dim
from irgraph.ir.op import Env, Move, Op
from irgraph.ir.types import Array, DType, TensorType
from irgraph.ops.constants import Range
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder


class Copying(Op, abstract=True):
    """An op that computes nothing: each element of its result is a copy."""

    bounded = True

    def flops(self) -> Dim:
        return 0

    def work(self) -> Dim:
        return 0


@record
class _Lookup(Copying, abstract=True):
    x: Value
    indices: Value

    def _check(self, axis: int) -> None:
        self.require(self.indices.dtype in (DType.I32, DType.I64), "indices are int32 or int64")
        self.require(0 <= axis < self.x.rank, f"there is no axis {axis}")


@record
class Gather(_Lookup):
    """`numpy.take`: the axes of `indices` take the place of `axis`."""

    axis: int = 0

    def infer(self) -> TensorType:
        self._check(self.axis)
        x, indices, axis = self.x.type, self.indices.type, self.axis
        shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
        labels = x.axes if indices.rank == 1 else x.axes[:axis] + indices.axes + x.axes[axis + 1 :]
        return TensorType(x.dtype, shape, labels)

    def evaluate(self, env: Env) -> Array:
        return np.asarray(np.take(env[self.x], env[self.indices].astype(np.int64), self.axis))

    def evaluate_sizes(self, env: Env) -> Array | None:
        known = all(isinstance(index, int) for index in env[self.indices].flat)
        return self.evaluate(env) if known else None

    def permuted(self, perm: Permutation, move: Move) -> Gather | None:
        if self.indices.rank != 1:
            return None
        return Gather(move(self.x), self.indices, perm.index(self.axis))


@record
class GatherElements(_Lookup):
    """`numpy.take_along_axis`, where `indices` has the sizes of x on every other axis."""

    axis: int

    def infer(self) -> TensorType:
        self._check(self.axis)
        self.require(self.indices.rank == self.x.rank, "indices must have the rank of x")
        result = self.x.type.with_sizes({self.axis: self.indices.shape[self.axis]})
        return TensorType(result.dtype, map(dims.unify, result.shape, self.indices.shape))

    def evaluate(self, env: Env) -> Array:
        return np.take_along_axis(env[self.x], env[self.indices], self.axis)

    def decompose(self, b: Builder) -> Value:
        shape = self.x.shape
        flat = b.mul(b.cast(self.indices, DType.I64), dims.product(shape[self.axis + 1 :]))
        for axis, size in enumerate(shape):
            if axis != self.axis and size != 1:
                offsets = b.mul(b.emit(Range(size)), dims.product(shape[axis + 1 :]))
                flat = b.add(flat, b.along(offsets, axis, len(shape)))
        return b.emit(Gather(b.reshape(self.x, [-1]), flat))


@record
class GatherND(_Lookup):
    """The last axis of `indices` holds coordinates in x, after `batch_rank` shared axes."""

    batch_rank: int = 0

    def decompose(self, b: Builder) -> Value:
        self._check(self.batch_rank)
        depth = self.indices.shape[-1] if self.indices.rank > self.batch_rank else None
        if not isinstance(depth, int) or not 0 < depth <= self.x.rank - self.batch_rank:
            raise IRError("the last axis of indices must have a fixed size that fits x")
        indexed = self.x.shape[: self.batch_rank + depth]
        indices = b.cast(self.indices, DType.I64)
        rank = indices.rank - 1
        coordinates = [
            *(b.along(b.emit(Range(indexed[axis])), axis, rank) for axis in range(self.batch_rank)),
            *(b.index(indices, -1, axis) for axis in range(depth)),
        ]
        flat = coordinates[0]
        for size, coordinate in zip(indexed[1:], coordinates[1:], strict=True):
            flat = b.add(b.mul(flat, size), coordinate)
        rows = b.reshape(self.x, (dims.product(indexed), *self.x.shape[len(indexed) :]))
        return b.emit(Gather(rows, flat))
