"""Activation functions, and the element-wise ops that training leaves in a model."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from irgraph.ir.axes import Permutation
from irgraph.ir.op import Env, Move
from irgraph.ir.types import Array, TensorType
from irgraph.ops.elementwise import Abs, Elementwise, Erf, Exp, Expm1, Floor, Log1p, Tanh, Unary
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder


class Relu(Unary):
    """max(x, 0)."""

    bounded = True

    def evaluate(self, env: Env) -> Array:
        return np.asarray(np.maximum(env[self.x], 0))


class Sigmoid(Unary):
    """1 / (1 + exp(-x))."""

    bounded = True

    def evaluate(self, env: Env) -> Array:
        return np.asarray(1 / (1 + np.exp(-env[self.x])))


@record
class Clip(Unary):
    """x, held between `low` and `high`. Either may be infinite."""

    low: float = -math.inf
    high: float = math.inf

    bounded = True

    def decompose(self, b: Builder) -> Value:
        raised = self.x if self.low == -math.inf else b.maximum(self.x, self.low)
        return raised if self.high == math.inf else b.minimum(raised, self.high)


@record
class LeakyRelu(Unary):
    """x where it is positive, and alpha * x elsewhere."""

    alpha: float

    bounded = True

    def decompose(self, b: Builder) -> Value:
        return b.emit(PRelu(self.x, b.like(self.alpha, self.x.dtype)))


@record
class PRelu(Elementwise, mnemonic="prelu"):
    """x where it is positive, and slope * x elsewhere. The slope broadcasts to x."""

    x: Value
    slope: Value

    bounded = True

    def infer(self) -> TensorType:
        self.require(self.x.dtype.is_float and self.slope.dtype is self.x.dtype, "wrong dtype")
        fits = self._broadcast_type(self.x.dtype).with_axes("").agrees_with(self.x.type)
        self.require(fits, "the slope must broadcast to x")
        return self.x.type

    def decompose(self, b: Builder) -> Value:
        return b.add(b.emit(Relu(self.x)), b.mul(b.minimum(self.x, 0), self.slope))


@record
class Elu(Unary):
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""

    alpha: float = 1.0

    bounded = True

    def decompose(self, b: Builder) -> Value:
        negative = b.mul(b.emit(Expm1(b.minimum(self.x, 0))), self.alpha)
        return b.add(b.emit(Relu(self.x)), negative)


class Selu(Unary):
    """The self-normalising ELU."""

    bounded = True

    def decompose(self, b: Builder) -> Value:
        return b.mul(b.emit(Elu(self.x, 1.6732632423543772)), 1.0507009873554805)


@record
class HardSigmoid(Unary):
    """clip(alpha * x + beta, 0, 1)."""

    alpha: float = 1 / 6
    beta: float = 0.5

    bounded = True

    def decompose(self, b: Builder) -> Value:
        return b.emit(Clip(b.add(b.mul(self.x, self.alpha), self.beta), 0.0, 1.0))


class HardSwish(Unary):
    """x * clip(x / 6 + 0.5, 0, 1)."""

    bounded = True

    def decompose(self, b: Builder) -> Value:
        return b.mul(self.x, b.emit(HardSigmoid(self.x)))


class Swish(Unary):
    """x * sigmoid(x), also called SiLU."""

    bounded = True

    def decompose(self, b: Builder) -> Value:
        return b.mul(self.x, b.emit(Sigmoid(self.x)))


class Softplus(Unary):
    """log(1 + exp(x))."""

    def decompose(self, b: Builder) -> Value:
        # Split so that the exponential cannot overflow.
        tail = b.emit(Log1p(b.emit(Exp(b.mul(b.emit(Abs(self.x)), -1)))))
        return b.add(b.emit(Relu(self.x)), tail)


class Softsign(Unary):
    """x / (1 + |x|)."""

    bounded = True

    def decompose(self, b: Builder) -> Value:
        return b.div(self.x, b.add(b.emit(Abs(self.x)), 1))


class Mish(Unary):
    """x * tanh(softplus(x))."""

    def decompose(self, b: Builder) -> Value:
        return b.mul(self.x, b.emit(Tanh(b.emit(Softplus(self.x)))))


@record
class Gelu(Unary):
    """x times the normal distribution function of x, or that function's tanh approximation."""

    approximate: bool = False

    bounded = True

    def decompose(self, b: Builder) -> Value:
        x = self.x
        if self.approximate:
            cubic = b.add(x, b.mul(b.mul(b.mul(x, x), x), 0.044715))
            curve = b.emit(Tanh(b.mul(cubic, math.sqrt(2 / math.pi))))
        else:
            curve = b.emit(Erf(b.div(x, math.sqrt(2))))
        return b.mul(b.mul(x, b.add(curve, 1)), 0.5)


@record
class TrainingNoise(Unary, abstract=True):
    """The identity. It is kept for targets that train, where it is random."""

    def decompose(self, b: Builder) -> Value:
        return self.x


@record
class Dropout(TrainingNoise):
    """The identity. Kept for targets that train; one draw serves a whole axis in `shared_axes`."""

    rate: float
    shared_axes: tuple[int, ...] = ()

    def permuted(self, perm: Permutation, move: Move) -> Dropout:
        return Dropout(move(self.x), self.rate, tuple(sorted(map(perm.index, self.shared_axes))))


@record
class AlphaDropout(TrainingNoise):
    """The identity. In training, a dropout that keeps the mean and variance after a SELU."""

    rate: float


@record
class GaussianDropout(TrainingNoise):
    """The identity. In training, a factor with mean 1 and variance rate / (1 - rate)."""

    rate: float


@record
class GaussianNoise(TrainingNoise):
    """The identity. In training, it adds normal noise."""

    stddev: float


@record
class FakeQuant(Unary):
    """Rounds to (q - zero_point) * scale for an integer q in [low, high]. Ties round up."""

    scale: float
    zero_point: int
    low: int
    high: int

    # Quantising runtimes look for the quantisation of a weight, so it must stay in the graph.
    foldable = False

    def decompose(self, b: Builder) -> Value:
        first, last = ((end - self.zero_point) * self.scale for end in (self.low, self.high))
        offset = b.sub(b.emit(Clip(self.x, first, last)), first)
        steps = b.emit(Floor(b.add(b.mul(offset, 1 / self.scale), 0.5)))
        return b.add(b.mul(steps, self.scale), first)
