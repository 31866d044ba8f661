"""Recognising x * scale + bias in any of its forms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from irgraph import Builder, DType, Op, Value, ops

AffineOp: TypeAlias = ops.ScaleBias | ops.Add | ops.Sub | ops.Mul | ops.Div
Linear: TypeAlias = ops.Conv | ops.ConvTranspose | ops.Dense

# (x - m) * s is exact where x is near m, but x * s - m * s is off by the last bit of m * s. For
# results near 1, which is what a normalisation gives, so many last bits stay below 4e-6.
_LARGEST_OFFSET = 32
# A product of two such factors, or of one and a weight, is far from overflowing.
_LARGEST_FACTOR = 2.0**40


@dataclass(frozen=True)
class Affine:
    """x * scale + bias with constant vectors along `axis`, or with single numbers if it is None."""

    x: Value
    scale: Value | None
    bias: Value | None
    axis: int | None

    def runs_along(self, axis: int) -> bool:
        return self.axis in (None, axis)


def match_affine(op: Op | None, b: Builder) -> Affine | None:
    """The op as an `Affine` whose constants can be multiplied without overflow."""
    if not isinstance(op, AffineOp) or op.x.dtype not in (DType.F32, DType.F64):
        return None
    found = _match_scale_bias(op) if isinstance(op, ops.ScaleBias) else _match_binary(op, b)
    if found is None:
        return None
    constants = (value for value in (found.scale, found.bias) if value)
    return found if all(_magnitude(value) <= _LARGEST_FACTOR for value in constants) else None


def is_moderate(factor: float) -> bool:
    """Whether a weight can take the factor, and neither overflow nor vanish."""
    return 1 / _LARGEST_FACTOR <= abs(factor) <= _LARGEST_FACTOR


def is_small_offset(offset: Value) -> bool:
    """Whether adding a constant after a product, not before it, loses nothing that matters."""
    spare_bits = 2.0**29 if offset.dtype is DType.F64 else 1
    return _magnitude(offset) <= _LARGEST_OFFSET * spare_bits


def _magnitude(constant: Value) -> float:
    array = ops.constant_array(constant)
    return np.inf if array is None else float(np.abs(array).max(initial=0))


def _match_scale_bias(op: ops.ScaleBias) -> Affine | None:
    bias = ops.constant_array(op.bias)
    return (
        None if bias is None else Affine(op.x, op.scale, op.bias if bias.any() else None, op.axis)
    )


def _match_binary(op: ops.Binary, b: Builder) -> Affine | None:
    constant_first = ops.all_constant(op.x)
    x, constant = (op.y, op.x) if constant_first else (op.x, op.y)
    if not ops.all_constant(constant) or constant.rank > x.rank:
        return None
    sizes = dict(enumerate(constant.shape, start=x.rank - constant.rank))
    varying = [axis for axis, size in sizes.items() if size != 1]
    if len(varying) > 1 or any(sizes[axis] != x.shape[axis] for axis in varying):
        return None
    axis, vector = next(iter(varying), None), b.reshape(constant, [-1])
    match op:
        case ops.Add():
            return Affine(x, None, vector, axis)
        case ops.Mul():
            return Affine(x, vector, None, axis)
        case ops.Sub() if constant_first:
            return Affine(x, b.constant([-1], x.dtype), vector, axis)
        case ops.Sub():
            return Affine(x, None, b.mul(vector, -1), axis)
    return None if constant_first else Affine(x, b.div(1, vector), None, axis)


def channel_axis(op: Linear) -> int:
    """Where the channels are, in both the operand and the result."""
    return op.x.rank - 1 if isinstance(op, ops.Dense) else op.layout.index("C")


def sole_linear_producer(value: Value) -> Linear | None:
    """The convolution or Dense, with constant weights, that computes `value` for one reader."""
    op = value.sole_producer(Op)
    return op if isinstance(op, Linear) and ops.all_constant(op.weight, op.bias) else None
