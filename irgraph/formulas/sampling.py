"""Distributions, from uniform and normal float32 numbers."""

from __future__ import annotations

import math

from irgraph import ops
from irgraph.ir.dims import Dim, Shape
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_FLOAT32_STEPS = 2.0**24
_TRUNCATION = 2
_NEWTON_STEPS = 5


def uniform(b: Builder, shape: Shape, dtype: DType = DType.F32) -> Value:
    """In [0, 1), whatever the type rounds to."""
    drawn = b.emit(ops.Random(shape, "uniform"))
    if dtype is DType.F32:
        return drawn
    steps = {DType.F16: 2.0**10, DType.BF16: 2.0**7}.get(dtype, _FLOAT32_STEPS)
    whole = b.cast(b.emit(ops.Floor(b.mul(drawn, steps))), dtype)
    return b.div(
        b.add(whole, b.cast(uniform(b, shape), dtype)) if dtype.bits > 32 else whole, steps
    )


def integers(b: Builder, shape: Shape, low: Value, high: Value) -> Value:
    """In [low, high), of their type."""
    first, last = b.cast(low, DType.I64), b.sub(b.cast(high, DType.I64), 1)
    span = b.add(b.sub(b.cast(last, DType.F64), b.cast(first, DType.F64)), 1)
    offsets = b.cast(b.mul(uniform(b, shape, DType.F64), span), DType.I64)
    return b.cast(b.minimum(b.add(first, offsets), last), low.dtype)


def normal(b: Builder, shape: Shape, dtype: DType = DType.F32) -> Value:
    return b.cast(b.emit(ops.Random(shape, "normal")), dtype)


def truncated_normal(b: Builder, shape: Shape, dtype: DType = DType.F32) -> Value:
    """Standard normal within two deviations: Newton's method inverts the error function."""
    reach = math.erf(_TRUNCATION / math.sqrt(2))
    target = b.sub(b.mul(uniform(b, shape), 2 * reach), reach)
    x = target
    for _ in range(_NEWTON_STEPS):
        slope = b.mul(b.emit(ops.Exp(b.emit(ops.Neg(b.mul(x, x))))), 2 / math.sqrt(math.pi))
        x = b.sub(x, b.div(b.sub(b.emit(ops.Erf(x)), target), slope))
    return b.cast(b.emit(ops.Clip(b.mul(x, math.sqrt(2)), -_TRUNCATION, _TRUNCATION)), dtype)


def categorical(b: Builder, logits: Value, count: Dim) -> Value:
    """`count` int64 classes for each row: the greatest logit after adding Gumbel noise."""
    rows, classes = logits.shape
    draws = b.maximum(uniform(b, (rows, count, classes), DType.F64), 2.0**-100)
    noise = b.cast(b.emit(ops.Log(b.emit(ops.Neg(b.emit(ops.Log(draws)))))), DType.F32)
    scores = b.expand_dims(b.cast(logits, DType.F32), 1)
    below_peak = b.sub(scores, b.reduce(ops.ReduceMax, scores, [2], keepdims=True))
    return b.squeeze(b.emit(ops.ArgMax(b.sub(below_peak, noise), 2)), [2])


def shuffle(b: Builder, x: Value, axis: int = 0) -> Value:
    order = b.emit_all(ops.TopK(uniform(b, x.shape[axis:][:1]), x.shape[axis]))[1]
    return b.emit(ops.Gather(x, order, axis % x.rank))
