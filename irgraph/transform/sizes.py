"""Recovering the sizes in tensors that the builder cannot fold.

Those are tensors of which only some elements are known, and sizes that pass through floats, as in
`int((float(height) - 1) * 0.25 + 1)`. Sums and products of binary fractions are exact in floats.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from irgraph import ops
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.op import Env, Op, free_sizes
from irgraph.ir.types import Array, DType

_MAX_DEPTH = 24
_MAX_ELEMENTS = 64
_MAX_DENOMINATOR = 256
"""With this, float32 is exact for sizes up to 65,536."""
_EXACT_TYPES = (DType.I32, DType.I64, DType.F32, DType.F64)


@dataclass(frozen=True)
class _Fraction:
    """A size divided by a power of two."""

    numerator: Dim
    denominator: int = 1

    def scaled_to(self, denominator: int) -> Dim:
        return self.numerator * (denominator // self.denominator)


def known_scalar(value: Value) -> Dim | None:
    """An integer or boolean with one element, if it is known at compile time."""
    sizes = ops.known_sizes(value) if value.type.size == 1 else None
    return None if sizes is None else sizes.item()


def partial_sizes(value: Value) -> list[Dim | None]:
    """The elements of an integer tensor of fixed shape; None for one that depends on data."""
    known = ops.known_sizes(value)
    if known is not None:
        return list(known.flat)
    found = _Resolver().resolve(value, _MAX_DEPTH)
    if found is None:
        return [None] * math.prod(value.type.static_shape or ())
    return [item and item.numerator for item in found.flat]


def all_sizes(value: Value) -> list[Dim] | None:
    """The elements of a small tensor, if every one of them is a size that can be recovered."""
    found = _Resolver().resolve(value, _MAX_DEPTH)
    if found is None or not all(item and item.denominator == 1 for item in found.flat):
        return None
    return [item.numerator for item in found.flat]


class _Resolver:
    def __init__(self) -> None:
        self._found: dict[Value, Array] = {}

    def resolve(self, value: Value, depth: int) -> Array | None:
        """An object array of `_Fraction` and None; None as a whole for a large tensor."""
        shape = value.type.static_shape
        if shape is None or math.prod(shape) > _MAX_ELEMENTS:
            return None
        if value not in self._found:
            traceable = depth > 0 and value.dtype in _EXACT_TYPES
            found = self._trace(value, depth) if traceable else None
            self._found[value] = np.full(shape, None) if found is None else found
        return self._found[value]

    def _trace(self, value: Value, depth: int) -> Array | None:
        if value.node is None:
            return None
        op = value.node.op
        if isinstance(op, ops.Sizes):
            return _each(_Fraction, np.array(op.elements, object).reshape(op.shape))
        if isinstance(op, ops.Constant):
            return _each(_of_number, op.data.load().astype(object))
        if not isinstance(op, ops.Movement | ops.Unary | ops.Binary) or any(free_sizes(op)):
            return None
        operands = {
            x: found for x in op.operands if (found := self.resolve(x, depth - 1)) is not None
        }
        if len(operands) != len(set(op.operands)):
            return None
        if isinstance(op, ops.Movement):
            return op.evaluate_sizes(Env(operands, {}))
        return _each(partial(_compute, op), *(operands[x] for x in op.operands))


def _each(function: Callable[..., _Fraction | None], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _of_number(number: float) -> _Fraction | None:
    return _limited(*number.as_integer_ratio()) if math.isfinite(number) else None


def _limited(numerator: Dim, denominator: int) -> _Fraction | None:
    return _Fraction(numerator, denominator) if denominator <= _MAX_DENOMINATOR else None


def _compute(op: Op, x: _Fraction | None, y: _Fraction | None = None) -> _Fraction | None:
    if x is None:
        return None
    if isinstance(op, ops.Binary):
        return None if y is None else _combine(op, x, y)
    match op:
        case ops.Neg():
            return _Fraction(-x.numerator, x.denominator)
        case ops.Ceil():
            return _Fraction(dims.ceil_div(x.numerator, x.denominator))
        case ops.Cast(dtype=dtype) if dtype.is_float or x.denominator == 1:
            return x
        case ops.Cast() if not dims.always_at_most(0, x.numerator):
            return None
        case ops.Cast() | ops.Floor():
            return _Fraction(x.numerator // x.denominator)
    return None


def _combine(op: ops.Binary, x: _Fraction, y: _Fraction) -> _Fraction | None:
    on_sizes = type(op).on_sizes
    if on_sizes is None:
        return None
    if not op.x.dtype.is_float:
        result = None if y.numerator == 0 and _divides(op) else on_sizes(x.numerator, y.numerator)
        return None if result is None else _Fraction(result)
    if isinstance(op, ops.Mul):
        return _limited(x.numerator * y.numerator, x.denominator * y.denominator)
    if isinstance(op, ops.Add | ops.Sub | ops.Maximum | ops.Minimum):
        common = max(x.denominator, y.denominator)
        return _Fraction(on_sizes(x.scaled_to(common), y.scaled_to(common)), common)
    divisor = y.numerator
    if isinstance(op, ops.Div) and isinstance(divisor, int) and divisor > 0:
        exact = divisor.bit_count() == 1
        return _limited(x.numerator * y.denominator, x.denominator * divisor) if exact else None
    return None


def _divides(op: ops.Binary) -> bool:
    return isinstance(op, ops.Div | ops.FloorDiv | ops.Mod)
