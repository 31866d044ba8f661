"""What all element-wise ops share, and the functions of one number."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from irgraph.ir.axes import Permutation, merge_labels
from irgraph.ir.dims import Dim
from irgraph.ir.op import Env, Move, Op
from irgraph.ir.types import Array, DType, TensorType, broadcast_shapes
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder

_Function = Callable[..., Any]


class Elementwise(Op, abstract=True):
    """An op that treats each position alone, and so works in any axis order."""

    def permuted(self, perm: Permutation, move: Move) -> Op:
        return self.map_operands(move)

    def work(self) -> Dim:
        return 0

    def _broadcast_type(self, dtype: DType) -> TensorType:
        types = [value.type for value in self.operands]
        shape = broadcast_shapes(*(type.shape for type in types))
        return TensorType(dtype, shape, merge_labels(*(type.axes for type in types)))


@record
class Unary(Elementwise, abstract=True):
    """A function of one number. Without a NumPy `function`, it is given by its decomposition."""

    x: Value

    function: ClassVar[_Function | None] = None
    takes_integers: ClassVar[bool] = False

    def infer(self) -> TensorType:
        dtype = self.x.dtype
        self.require(dtype.is_float or (self.takes_integers and dtype.is_integer), "wrong dtype")
        return self.x.type

    def evaluate(self, env: Env) -> Array | tuple[Array, ...]:
        function = type(self).function
        return super().evaluate(env) if function is None else np.asarray(function(env[self.x]))


class Neg(Unary):
    """-x."""

    function, takes_integers = np.negative, True
    bounded = True

    def evaluate_sizes(self, env: Env) -> Array:
        return np.asarray(-env[self.x], object)


class Abs(Unary):
    """|x|."""

    function, takes_integers = np.abs, True
    bounded = True


class Sign(Unary):
    """-1, 0 or 1."""

    function, takes_integers = np.sign, True


class Floor(Unary):
    """Rounds down."""

    function = np.floor


class Ceil(Unary):
    """Rounds up."""

    function = np.ceil


class Round(Unary):
    """Rounds to the nearest integer, and ties to the even one."""

    function = np.rint


class Sqrt(Unary):
    """The square root."""

    function = np.sqrt


class Rsqrt(Unary):
    """1 / sqrt(x)."""

    def evaluate(self, env: Env) -> Array:
        return np.asarray(1 / np.sqrt(env[self.x]))

    def decompose(self, b: Builder) -> Value:
        return b.div(1, b.emit(Sqrt(self.x)))


class Exp(Unary):
    """e to the power x."""

    function = np.exp


class Log(Unary):
    """The natural logarithm."""

    function = np.log


class Log1p(Unary):
    """log(1 + x), accurate near 0."""

    function = np.log1p

    def decompose(self, b: Builder) -> Value:
        series = b.mul(self.x, b.add(b.mul(self.x, b.sub(b.div(self.x, 3), 0.5)), 1))
        return _near_zero(b, self.x, series, b.emit(Log(b.add(self.x, 1))))


class Expm1(Unary):
    """exp(x) - 1, accurate near 0."""

    function = np.expm1

    def decompose(self, b: Builder) -> Value:
        series = b.mul(self.x, b.add(b.mul(self.x, b.add(b.div(self.x, 6), 0.5)), 1))
        return _near_zero(b, self.x, series, b.sub(b.emit(Exp(self.x)), 1))


def _near_zero(b: Builder, x: Value, series: Value, formula: Value) -> Value:
    """Three terms of a Taylor series where the plain formula would cancel."""
    return b.where(b.less(b.emit(Abs(x)), 0.02), series, formula)


class Sin(Unary):
    """The sine."""

    function = np.sin


class Cos(Unary):
    """The cosine."""

    function = np.cos


class Tan(Unary):
    """The tangent."""

    function = np.tan


class Asin(Unary):
    """The inverse sine."""

    function = np.arcsin


class Acos(Unary):
    """The inverse cosine."""

    function = np.arccos


class Atan(Unary):
    """The inverse tangent."""

    function = np.arctan


class Sinh(Unary):
    """The hyperbolic sine."""

    function = np.sinh


class Cosh(Unary):
    """The hyperbolic cosine."""

    function = np.cosh


class Tanh(Unary):
    """The hyperbolic tangent."""

    function = np.tanh
    bounded = True


class Erf(Unary):
    """The error function."""

    function = np.vectorize(math.erf, otypes=[np.float64])


class Erfc(Unary):
    """1 - erf(x), accurate where it is small."""

    function = np.vectorize(math.erfc, otypes=[np.float64])

    def decompose(self, b: Builder) -> Value:
        x = fraction = b.maximum(self.x, 2)
        for term in range(12, 0, -1):
            fraction = b.add(x, b.div(term / 2, fraction))
        bell = b.emit(Exp(b.emit(Neg(b.mul(x, x)))))
        tail = b.div(bell, b.mul(fraction, math.sqrt(math.pi)))
        return b.where(b.less(2, self.x), tail, b.sub(1, b.emit(Erf(self.x))))


class Not(Unary):
    """Boolean negation."""

    function = np.logical_not

    def infer(self) -> TensorType:
        self.require(self.x.dtype is DType.BOOL, "x must be boolean")
        return self.x.type


@record
class Cast(Unary):
    """Converts to `dtype`. Floats are truncated toward zero; any number but 0 is true."""

    dtype: DType

    def infer(self) -> TensorType:
        self.require(DType.STRING not in (self.x.dtype, self.dtype), "strings are not numbers")
        return self.x.type.with_dtype(self.dtype)

    def evaluate(self, env: Env) -> Array:
        return self.dtype.convert(env[self.x])

    def evaluate_sizes(self, env: Env) -> Array | None:
        return env[self.x] if self.dtype in (DType.I32, DType.I64) else None
