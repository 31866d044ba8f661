"""Arithmetic, comparisons and choice. Operands broadcast as in NumPy, and have one dtype."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from irgraph.ir import dims
from irgraph.ir.axes import UNLABELLED
from irgraph.ir.dims import Dim, FreeSize
from irgraph.ir.op import Env
from irgraph.ir.types import Array, DType, TensorType
from irgraph.ops.elementwise import Abs, Atan, Elementwise, Floor, Not, Sign
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder

_Function = Callable[..., Any]


@record
class Binary(Elementwise, abstract=True):
    """A function of two numbers. `on_sizes` computes it for free sizes, or gives None."""

    x: Value
    y: Value

    function: ClassVar[_Function]
    on_sizes: ClassVar[_Function | None] = None

    def infer(self) -> TensorType:
        self.require(self.x.dtype is self.y.dtype, "the operands must have one dtype")
        return self._broadcast_type(self._result_dtype())

    def _result_dtype(self) -> DType:
        self.require(self.x.dtype.is_number, "the operands must be numbers")
        return self.x.dtype

    def required_axes(self) -> dict[str, str]:
        # NHWC with NCHW is a lost transpose. Other mixtures, as in attention, only lose labels.
        left, right = self.x.type.axes, self.y.type.axes
        rearranged = left != right and UNLABELLED not in left and sorted(left) == sorted(right)
        return {"y": left} if rearranged else {}

    def evaluate(self, env: Env) -> Array:
        return np.asarray(type(self).function(env[self.x], env[self.y]))

    def evaluate_sizes(self, env: Env) -> Array | None:
        if (on_sizes := type(self).on_sizes) is None:
            return None
        result = np.asarray(np.frompyfunc(on_sizes, 2, 1)(env[self.x], env[self.y]), object)
        return None if any(item is None for item in result.flat) else result


class Add(Binary):
    """x + y."""

    function, on_sizes = np.add, operator.add
    bounded = True


class Sub(Binary):
    """x - y."""

    function, on_sizes = np.subtract, operator.sub
    bounded = True


class Mul(Binary):
    """x * y."""

    function, on_sizes = np.multiply, operator.mul
    bounded = True


def _divide(x: Array, y: Array) -> Array:
    return np.asarray(x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y)


def _divide_sizes(x: Dim, y: Dim) -> Dim | None:
    return x // y if dims.always_at_most(0, x) and dims.always_at_most(1, y) else None


class Div(Binary):
    """x / y. An integer quotient is truncated toward zero."""

    function, on_sizes = _divide, _divide_sizes


def _floor_divide(x: Array, y: Array) -> Array:
    return np.asarray(np.floor(x / y) if x.dtype.kind == "f" else x // y)


class FloorDiv(Binary):
    """x / y, rounded down. A quotient of floats is first rounded to their type: 1 // 0.1 is 10."""

    function, on_sizes = _floor_divide, operator.floordiv

    def decompose(self, b: Builder) -> Value:
        quotient = b.div(self.x, self.y)
        if self.x.dtype.is_float:
            return b.emit(Floor(quotient))
        remainder = b.sub(self.x, b.mul(quotient, self.y))
        signs_differ = b.emit(Not(b.equal(b.less(remainder, 0), b.less(self.y, 0))))
        rounded_up = b.emit(And(signs_differ, b.emit(Not(b.equal(remainder, 0)))))
        return b.sub(quotient, b.cast(rounded_up, quotient.dtype))


class Mod(Binary):
    """The exact remainder that has the sign of y."""

    function, on_sizes = np.mod, operator.mod

    def decompose(self, b: Builder) -> Value | None:
        if self.x.dtype.is_float:
            return None  # The product below would be rounded.
        return b.sub(self.x, b.mul(b.emit(FloorDiv(self.x, self.y)), self.y))


class Pow(Binary):
    """x to the power y."""

    function = np.power


class Maximum(Binary):
    """The greater of x and y."""

    function, on_sizes = np.maximum, partial(dims.maximum, empty=True)
    bounded = True


class Minimum(Binary):
    """The lesser of x and y."""

    function, on_sizes = np.minimum, partial(dims.minimum, empty=True)
    bounded = True


class Atan2(Binary):
    """The angle of the point whose ordinate is x and whose abscissa is y."""

    function = np.arctan2

    def decompose(self, b: Builder) -> Value:
        dtype = self.x.dtype
        # The reciprocal keeps the sign of a negative zero, which decides between pi and -pi.
        below, left = (b.less(b.add(v, b.div(1, v)), 0) for v in (self.x, self.y))
        # Two zeros or two infinities have no quotient, but their signs tell the angle.
        diagonal = b.equal(b.emit(Abs(self.x)), b.emit(Abs(self.y)))
        signs = b.mul(b.emit(Sign(self.x)), b.emit(Sign(self.y)))
        angle = b.emit(Atan(b.where(diagonal, signs, b.div(self.x, self.y))))
        half_turn = b.where(below, b.constant(-math.pi, dtype), math.pi)
        return b.where(left, b.add(angle, half_turn), angle)


class Comparison(Binary, abstract=True):
    """A binary op whose result is boolean."""

    def _result_dtype(self) -> DType:
        return DType.BOOL


def _sizes_less(x: Dim, y: Dim) -> bool | None:
    if dims.always_at_most(x + 1, y, empty=True):
        return True
    return False if dims.always_at_most(y, x, empty=True) else None


def _sizes_less_equal(x: Dim, y: Dim) -> bool | None:
    return _sizes_less(x, y + 1)


def _sizes_equal(x: Dim, y: Dim) -> bool | None:
    if not isinstance(x - y, FreeSize):
        return x == y
    return False if _sizes_less(x, y) or _sizes_less(y, x) else None


class Equal(Comparison):
    """x == y."""

    function, on_sizes = np.equal, _sizes_equal


class Less(Comparison):
    """x < y."""

    function, on_sizes = np.less, _sizes_less


class LessEqual(Comparison):
    """x <= y."""

    function, on_sizes = np.less_equal, _sizes_less_equal


class Logical(Binary, abstract=True):
    """A binary op on booleans."""

    def _result_dtype(self) -> DType:
        self.require(self.x.dtype is DType.BOOL, "the operands must be boolean")
        return DType.BOOL


class And(Logical):
    """x and y."""

    function = np.logical_and


class Or(Logical):
    """x or y."""

    function = np.logical_or


@record
class Where(Elementwise):
    """x where the condition holds, and y elsewhere."""

    condition: Value
    x: Value
    y: Value

    bounded = True

    @property
    def computing_dtype(self) -> DType:
        return self.x.dtype

    def infer(self) -> TensorType:
        self.require(self.condition.dtype is DType.BOOL, "the condition must be boolean")
        self.require(self.x.dtype is self.y.dtype, "x and y must have one dtype")
        return self._broadcast_type(self.x.dtype)

    def evaluate(self, env: Env) -> Array:
        return np.where(env[self.condition], env[self.x], env[self.y])

    def evaluate_sizes(self, env: Env) -> Array:
        return self.evaluate(env)
