"""Rules for ops that ONNX cannot spell as they stand."""

from __future__ import annotations

import math
from collections.abc import Sequence

from irgraph import ops
from irgraph.backends.onnx.table import SPELLINGS, data_dtype
from irgraph.ir.graph import Value
from irgraph.ir.op import Op
from irgraph.ir.types import DType
from irgraph.transform.rewriting import Rewriter

_WIDER = {
    **dict.fromkeys((DType.BOOL, DType.I8, DType.U8, DType.I16, DType.U16), DType.I32),
    DType.U32: DType.I64,
}


def widen(op: Op, b: Rewriter) -> Sequence[Value] | None:
    """Compute in a wider integer type where the runtime has no kernel for a narrow one."""
    spelling = SPELLINGS.get(type(op))
    if spelling is None or spelling.takes_dtype(op) or data_dtype(op) not in _WIDER:
        return None
    narrow = data_dtype(op)
    if isinstance(op, ops.Where):
        wide: Op = ops.Where(op.condition, *(b.cast(v, _WIDER[narrow]) for v in (op.x, op.y)))
    else:
        wide = op.map_operands(lambda value: b.cast(value, _WIDER[narrow]))
    results = zip(b.emit_all(wide), b.node.results, strict=True)
    return [b.cast(new, old.dtype) for new, old in results]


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
