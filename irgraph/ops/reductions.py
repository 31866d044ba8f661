"""Ops that combine the elements along axes. A reduced axis stays, with size 1."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from irgraph.ir import dims
from irgraph.ir.axes import Permutation
from irgraph.ir.dims import Dim
from irgraph.ir.op import Env, Move, Op
from irgraph.ir.types import Array, DType, TensorType
from irgraph.ops.elementwise import Exp, Log
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder


@record
class Reduce(Op, abstract=True):
    """Combines the numbers along `axes`, which are listed in rising order."""

    x: Value
    axes: tuple[int, ...]

    function: ClassVar[Callable[..., Any]]
    exact_on_sizes: ClassVar[bool] = False

    def infer(self) -> TensorType:
        existing = tuple(axis for axis in range(self.x.rank) if axis in self.axes)
        self.require(self.axes and self.axes == existing, "axes must be axes of x, in rising order")
        self.require(self.x.dtype.is_number, "x must hold numbers")
        return self.x.type.with_sizes(dict.fromkeys(self.axes, 1))

    @property
    def has_elements(self) -> bool:
        """Whether each result is sure to combine at least one number."""
        return all(dims.always_at_most(1, self.x.shape[axis], empty=True) for axis in self.axes)

    @property
    def count(self) -> Dim:
        """How many numbers each result combines."""
        return dims.product(self.x.shape[axis] for axis in self.axes)

    def evaluate(self, env: Env) -> Array:
        x = env[self.x]
        wide = x.astype(np.float64) if x.dtype.kind == "f" else x
        return np.asarray(type(self).function(wide, self.axes, keepdims=True))

    def flops(self) -> Dim:
        return self.x.type.size

    def work(self) -> Dim:
        return self.x.type.size

    def evaluate_sizes(self, env: Env) -> Array | None:
        return self.evaluate(env) if self.exact_on_sizes else None

    def permuted(self, perm: Permutation, move: Move) -> Self:
        return replace(self, x=move(self.x), axes=tuple(sorted(map(perm.index, self.axes))))


class ReduceSum(Reduce):
    """The sum."""

    function, exact_on_sizes = np.sum, True


def _mean(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    count = math.prod(x.shape[axis] for axis in axes)
    if x.dtype.kind == "f":
        return np.asarray(x.sum(axes, keepdims=keepdims) / np.float64(count))
    total, count = x.sum(axes, keepdims=keepdims), max(count, 1)
    return np.asarray((total - np.fmod(total, count)) // count)


class ReduceMean(Reduce):
    """The mean. That of integers is truncated toward zero. That of nothing is NaN, or 0."""

    function = _mean
    bounded = True

    def decompose(self, b: Builder) -> Value:
        x, count = self.x, self.count
        if x.dtype.is_integer:
            x, count = b.cast(x, DType.I64), dims.maximum(count, 1, empty=True)
        return b.cast(b.div(b.emit(ReduceSum(x, self.axes)), count), self.x.dtype)


class ReduceProd(Reduce):
    """The product."""

    function, exact_on_sizes = np.prod, True


class _Extreme(Reduce, abstract=True):
    bounded = True

    @property
    def _of_nothing(self) -> float:
        dtype = self.x.dtype
        limits = None if dtype.is_float else np.iinfo(dtype.numpy)
        ends = (limits.min, limits.max) if limits else (-math.inf, math.inf)
        return ends[isinstance(self, ReduceMin)]

    def evaluate(self, env: Env) -> Array:
        function = type(self).function
        return np.asarray(function(env[self.x], self.axes, keepdims=True, initial=self._of_nothing))

    def decompose(self, b: Builder) -> Value | None:
        """Lengthen each axis that may be empty, by a number that never wins."""
        x, filler = self.x, b.constant(self._of_nothing, self.x.dtype)
        for axis in self.axes:
            if not dims.always_at_most(1, x.shape[axis], empty=True):
                x = b.concat([x, b.broadcast_to(filler, x.type.with_sizes({axis: 1}).shape)], axis)
        return None if x is self.x else b.emit(replace(self, x=x))


class ReduceMax(_Extreme):
    """The greatest element, or NaN if there is one. That of nothing is the type's least number."""

    function = np.max


class ReduceMin(_Extreme):
    """The least element, or NaN if there is one. That of nothing is the type's greatest number."""

    function = np.min


@record
class AlongAxis(Op, abstract=True):
    """An op that treats each line along `axis` alone."""

    x: Value
    axis: int

    def infer(self) -> TensorType:
        self.require(0 <= self.axis < self.x.rank, f"there is no axis {self.axis}")
        self.require(self.x.dtype.is_number, "x must hold numbers")
        return self.x.type

    def flops(self) -> Dim:
        return self.x.type.size

    def permuted(self, perm: Permutation, move: Move) -> Self:
        return replace(self, x=move(self.x), axis=perm.index(self.axis))


class ArgReduce(AlongAxis, abstract=True):
    """Finds an int64 position along `axis`: the first, if several qualify."""

    function: ClassVar[Callable[..., Any]]

    def infer(self) -> TensorType:
        return super().infer().with_sizes({self.axis: 1}).with_dtype(DType.I64)

    def evaluate(self, env: Env) -> Array:
        return np.asarray(type(self).function(env[self.x], self.axis, keepdims=True))


class ArgMax(ArgReduce):
    """The position of the first greatest element."""

    function = np.argmax


class ArgMin(ArgReduce):
    """The position of the first least element."""

    function = np.argmin


class Softmax(AlongAxis):
    """exp(x), scaled to sum to 1."""

    bounded = True

    def decompose(self, b: Builder) -> Value:
        powers = b.emit(Exp(_below_peak(b, self)))
        return b.div(powers, b.emit(ReduceSum(powers, (self.axis,))))


class LogSoftmax(AlongAxis):
    """The logarithm of softmax."""

    def decompose(self, b: Builder) -> Value:
        shifted = _below_peak(b, self)
        return b.sub(shifted, b.emit(Log(b.emit(ReduceSum(b.emit(Exp(shifted)), (self.axis,))))))


def _below_peak(b: Builder, op: AlongAxis) -> Value:
    return b.sub(op.x, b.emit(ReduceMax(op.x, (op.axis,))))


@record
class CumSum(AlongAxis, mnemonic="cumsum"):
    """Running sums: from the end if `reverse`, and without the element itself if `exclusive`."""

    exclusive: bool = False
    reverse: bool = False

    def evaluate(self, env: Env) -> Array:
        step = -1 if self.reverse else 1
        sums = np.cumsum(np.moveaxis(env[self.x], self.axis, 0)[::step], 0)
        if self.exclusive:
            sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
        return np.moveaxis(sums[::step], 0, self.axis)


@record
class TopK(Op):
    """The k greatest elements of the last axis, in falling order, and their int64 positions.

    Of equal elements, the earlier comes first.
    """

    x: Value
    k: Dim

    def infer(self) -> tuple[TensorType, TensorType]:
        self.require(self.x.rank and self.x.dtype.is_number, "x must hold lines of numbers")
        self.require(not dims.always_at_most(self.x.shape[-1] + 1, self.k), "k exceeds the axis")
        values = self.x.type.with_sizes({self.x.rank - 1: self.k})
        return values, values.with_dtype(DType.I64)

    def evaluate(self, env: Env) -> tuple[Array, Array]:
        x = env[self.x]
        rising_from_the_end = np.argsort(x[..., ::-1], -1, kind="stable")
        positions = (x.shape[-1] - 1 - rising_from_the_end)[..., ::-1][..., : env.size(self.k)]
        return np.take_along_axis(x, positions, -1), positions

    def work(self) -> Dim:
        return self.x.type.size

    def decompose(self, b: Builder) -> tuple[Value, Value] | None:
        nothing = b.narrow(self.x, -1, 0, 0)
        return (nothing, b.cast(nothing, DType.I64)) if self.k == 0 else None
