"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace
from functools import reduce
from typing import TYPE_CHECKING, Self

from irgraph.ir.axes import Permutation
from irgraph.ir.op import Move, Op
from irgraph.ir.types import TensorType
from irgraph.ops.binary import Pow
from irgraph.ops.elementwise import Sqrt
from irgraph.ops.linear import check_vector
from irgraph.ops.reductions import ReduceMean
from irgraph.ops.windows import Spatial
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder


@record
class _PerChannel(Op, abstract=True):
    x: Value
    axis: int = field(kw_only=True)

    def infer(self) -> TensorType:
        self.require(self.x.dtype.is_float, "x must hold floats")
        self.require(0 <= self.axis < self.x.rank, f"there is no axis {self.axis}")
        for vector in self.operands[1:]:
            check_vector(self, "each parameter", vector, self.x, self.x.shape[self.axis])
        return self.x.type

    def permuted(self, perm: Permutation, move: Move) -> Self:
        return replace(self, x=move(self.x), axis=perm.index(self.axis))


@record
class ScaleBias(_PerChannel):
    """x * scale + bias, with one scale and one bias for each position on `axis`."""

    scale: Value
    bias: Value

    bounded = True

    def decompose(self, b: Builder) -> Value:
        scale, bias = (b.along(v, self.axis, self.x.rank) for v in (self.scale, self.bias))
        return b.add(b.mul(self.x, scale), bias)


@record
class BatchNorm(_PerChannel):
    """(x - mean) / sqrt(variance + epsilon) * scale + bias along `axis`, by stored statistics.

    `momentum` matters only to training: it is the share of the old statistics that a step keeps.
    """

    scale: Value | None
    bias: Value | None
    mean: Value
    variance: Value
    epsilon: float = field(kw_only=True)
    momentum: float = field(default=0.99, kw_only=True)

    def gain(self, b: Builder) -> Value:
        """The factor by which each channel is multiplied."""
        return b.div(self.scale or 1, b.emit(Sqrt(b.add(self.variance, self.epsilon))))

    def decompose(self, b: Builder) -> Value:
        scale = self.gain(b)
        bias = b.sub(self.bias or 0, b.mul(self.mean, scale))
        return b.emit(ScaleBias(self.x, scale, bias, axis=self.axis))


def standardize(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """x with mean 0 and variance 1 over the given axes."""
    centred = b.sub(x, b.reduce(ReduceMean, x, axes, keepdims=True))
    variance = b.reduce(ReduceMean, b.mul(centred, centred), axes, keepdims=True)
    return b.div(centred, b.emit(Sqrt(b.add(variance, epsilon))))


@record
class LayerNorm(Op):
    """Standardises over all axes from `axis` on. Scale and bias have the shape of those axes."""

    x: Value
    scale: Value | None = None
    bias: Value | None = None
    axis: int = field(kw_only=True)
    epsilon: float = field(kw_only=True)

    bounded = True

    def infer(self) -> TensorType:
        self.require(self.x.dtype.is_float, "x must hold floats")
        self.require(0 <= self.axis < self.x.rank, f"there is no axis {self.axis}")
        expected = TensorType(self.x.dtype, self.x.shape[self.axis :])
        fits = all(value.type.agrees_with(expected) for value in self.operands[1:])
        self.require(fits, f"scale and bias must be {expected}")
        return self.x.type

    def decompose(self, b: Builder) -> Value:
        result = standardize(b, self.x, range(self.axis, self.x.rank), self.epsilon)
        result = result if self.scale is None else b.mul(result, self.scale)
        return result if self.bias is None else b.add(result, self.bias)


@record
class GroupNorm(Spatial):
    """Standardises each group of channels of each sample, then scales and shifts each channel."""

    scale: Value
    bias: Value
    groups: int = field(kw_only=True)
    epsilon: float = field(kw_only=True)

    def infer(self) -> TensorType:
        self._check_layout()
        self.require(self.x.dtype.is_float, "x must hold floats")
        divides = self.groups > 0 and self.channels % self.groups == 0
        self.require(divides, f"the channels do not form {self.groups} groups")
        for vector in (self.scale, self.bias):
            check_vector(self, "each parameter", vector, self.x, self.channels)
        return self.x.type.with_axes(self.layout)

    def decompose(self, b: Builder) -> Value:
        shape, axis = self.x.shape, self.layout.index("C")
        split = (*shape[:axis], self.groups, self.channels // self.groups, *shape[axis + 1 :])
        within = [other for other in range(1, len(split)) if other != axis]
        result = b.reshape(standardize(b, b.reshape(self.x, split), within, self.epsilon), shape)
        return b.emit(ScaleBias(result, self.scale, self.bias, axis=axis))


@record(kw_only=True)
class LRN(Spatial):
    """x / (bias + alpha * s) ** beta, where s sums the squares of `size` neighbouring channels.

    (size - 1) // 2 of them come before the channel itself. Alpha is not divided by the size.
    """

    size: int
    alpha: float
    beta: float
    bias: float

    def infer(self) -> TensorType:
        self._check_layout()
        self.require(
            self.x.dtype.is_float and self.size > 0, "x holds floats, and size is positive"
        )
        return self.x.type.with_axes(self.layout)

    def decompose(self, b: Builder) -> Value:
        axis = self.layout.index("C")
        squares = b.pad(b.mul(self.x, self.x), {axis: ((self.size - 1) // 2, self.size // 2)})
        shifted = (b.narrow(squares, axis, i, self.channels) for i in range(self.size))
        base = b.add(b.mul(reduce(b.add, shifted), self.alpha), self.bias)
        return b.div(self.x, b.binary(Pow, base, self.beta))
