"""Rules for ops that ONNX does not have as they stand."""

from __future__ import annotations

import math
from collections.abc import Sequence

from irgraph import ops
from irgraph.formulas.statistics import cumulative_product
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.rewriting import Rewriter


def exact_integer_reduction(op: ops.ReduceSum | ops.ReduceProd, b: Rewriter) -> Value | None:
    """By ops that keep every bit, and wrap around."""
    if op.x.dtype not in (DType.I32, DType.I64):
        return None
    if isinstance(op, ops.ReduceSum) and op.x.dtype is DType.I32:
        return b.cast(b.emit(ops.ReduceSum(b.cast(op.x, DType.I64), op.axes)), DType.I32)
    x, adds = op.x, isinstance(op, ops.ReduceSum)
    for axis in op.axes:
        x = b.pad(x, {axis: (1, 0)}, value=0.0 if adds else 1.0)
        running = b.emit(ops.CumSum(x, axis)) if adds else cumulative_product(b, x, axis)
        x = b.narrow(running, axis, x.shape[axis] - 1, 1)
    return x


def fourier_as_products(op: ops.Fourier, b: Rewriter) -> Sequence[Value]:
    """Multiply by tables of cosines and sines."""
    shape, length = op.real.shape, op.real.shape[-1]
    cells = b.emit(ops.Range(length))
    # Whole turns are dropped while the numbers are still exact.
    steps = b.binary(ops.Mod, b.mul(b.expand_dims(cells, 1), cells), length)
    turn = 2 * math.pi if op.inverse else -2 * math.pi
    angles = b.div(b.mul(b.cast(steps, DType.F64), turn), length)
    cosines, sines = (b.cast(b.emit(kind(angles)), op.real.dtype) for kind in (ops.Cos, ops.Sin))

    def times(part: Value, table: Value) -> Value:
        rows = part if part.rank > 1 else b.expand_dims(part, 0)
        return b.reshape(b.emit(ops.MatMul(rows, table)), shape)

    real, imaginary = times(op.real, cosines), times(op.real, sines)
    if op.imaginary is not None:
        real = b.sub(real, times(op.imaginary, sines))
        imaginary = b.add(imaginary, times(op.imaginary, cosines))
    return [b.div(part, length) if op.inverse else part for part in (real, imaginary)]
