"""Ops that pick, place or find elements by index. An index lies in [0, size)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from irgraph.errors import IRError
from irgraph.ir import dims
from irgraph.ir.axes import Permutation
from irgraph.ir.dims import Dim
from irgraph.ir.op import Env, Move, Op
from irgraph.ir.types import Array, DType, TensorType
from irgraph.ops.binary import Add, And, Binary, LessEqual, Maximum, Minimum, Mul
from irgraph.ops.constants import Range
from irgraph.ops.reductions import TopK
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder

Reduction: TypeAlias = Literal["replace", "add", "multiply", "max", "min"]

_COMBINERS: dict[str, tuple[type[Binary], np.ufunc]] = {
    "add": (Add, np.add),
    "multiply": (Mul, np.multiply),
    "max": (Maximum, np.maximum),
    "min": (Minimum, np.minimum),
}
_MOST_DOUBLINGS = 31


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


@record
class Scatter(Op):
    """x, where row `indices[i]` is combined with `updates[i]`, for each i in turn.

    `indices` is an int64 vector, and may name a row several times.
    """

    x: Value
    indices: Value
    updates: Value
    reduction: Reduction = "replace"

    def infer(self) -> TensorType:
        x, indices = self.x, self.indices
        self.require(x.rank, "x must have rows")
        self.require(indices.dtype is DType.I64 and indices.rank == 1, "indices is i64[k]")
        expected = TensorType(x.dtype, (*indices.shape, *x.shape[1:]))
        self.require(self.updates.type.agrees_with(expected), f"updates must be {expected}")
        combines = self.reduction in _COMBINERS and x.dtype.is_number
        self.require(combines or self.reduction == "replace", f"cannot {self.reduction} these")
        return x.type

    def evaluate(self, env: Env) -> Array:
        result = env[self.x].copy()
        if self.reduction == "replace":
            result[env[self.indices]] = env[self.updates]
        else:
            _COMBINERS[self.reduction][1].at(result, env[self.indices], env[self.updates])
        return result

    def work(self) -> Dim:
        return self.updates.type.size

    def decompose(self, b: Builder) -> Value | None:
        """Sort the updates by row. The last of each run gathers the others, in doubling strides."""
        if self.reduction == "replace":
            return None
        kind, (count,) = _COMBINERS[self.reduction][0], self.indices.shape
        rows, order = b.emit_all(TopK(self.indices, count))
        places = b.emit(Range(count))

        def absorb(
            b: Builder, totals: Sequence[Value], strides: Sequence[Value]
        ) -> tuple[list[Value], list[Value]]:
            earlier = b.maximum(b.sub(places, strides[0]), 0)
            same_row = b.equal(b.emit(Gather(rows, earlier)), rows)
            joins = b.binary(And, same_row, b.binary(LessEqual, strides[0], places))
            joined = b.binary(kind, b.emit(Gather(totals[0], earlier)), totals[0])
            return [b.where(b.expand_dims(joins, *range(1, self.x.rank)), joined, totals[0])], []

        doublings = max(count.bit_length(), 1) if isinstance(count, int) else _MOST_DOUBLINGS
        strides = b.constant(2 ** np.arange(doublings), DType.I64)
        (totals,), _ = b.scan(absorb, [b.emit(Gather(self.updates, order))], [strides])
        return b.emit(Scatter(self.x, rows, b.binary(kind, b.emit(Gather(self.x, rows)), totals)))


@record
class NonZero(Op):
    """The int64 positions at which a boolean vector is true. Their number becomes `symbol`."""

    mask: Value
    symbol: str

    @property
    def defined_symbols(self) -> tuple[str, ...]:
        return (self.symbol,)

    def infer(self) -> TensorType:
        self.require(self.mask.dtype is DType.BOOL and self.mask.rank == 1, "mask is bool[n]")
        self.require(self.symbol.startswith(dims.DATA_DEPENDENT), "the symbol must start with $")
        return TensorType(DType.I64, [dims.symbol(self.symbol)])

    def evaluate(self, env: Env) -> Array:
        return np.flatnonzero(env[self.mask])


@record
class Lookup(Op):
    """The int64 position of each element of x among `keys`, or the number of keys if it is absent.

    `keys` is a vector of integers or strings, of a fixed length above 0, in rising order.
    """

    x: Value
    keys: Value

    def infer(self) -> TensorType:
        keys = self.keys
        self.require(keys.dtype is self.x.dtype, "x and the keys must have one type")
        self.require(keys.dtype.is_integer or keys.dtype is DType.STRING, "keys must be exact")
        self.require(keys.rank == 1 and isinstance(keys.shape[0], int), "keys is a fixed vector")
        self.require(keys.shape != (0,), "there must be a key")
        return self.x.type.with_dtype(DType.I64)

    def evaluate(self, env: Env) -> Array:
        x, keys = env[self.x], env[self.keys]
        places = np.minimum(np.searchsorted(keys, x), len(keys) - 1)
        return np.where(keys[places] == x, places, len(keys))

    def work(self) -> Dim:
        return self.keys.type.size + self.x.type.size

    def decompose(self, b: Builder) -> Value | None:
        """Bisection, so that a large vocabulary stays cheap."""
        (count,) = self.keys.shape
        if self.x.dtype is DType.STRING or not isinstance(count, int):
            return None
        place, span = b.constant(0, DType.I64), count
        while span > 1:
            further = b.add(place, span // 2)
            place = b.where(b.less(self.x, b.emit(Gather(self.keys, further))), place, further)
            span -= span // 2
        return b.where(b.equal(b.emit(Gather(self.keys, place)), self.x), place, count)
