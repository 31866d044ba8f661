"""The table of PyTorch's functions, and the types that it has kernels for."""

from __future__ import annotations

from irgraph.backends.common.table import OpTable
from irgraph.ir.types import DType

FULL_FLOATS = frozenset({DType.F32, DType.F64})
COMPUTED = FULL_FLOATS | {
    DType.F16,
    DType.I8,
    DType.I16,
    DType.I32,
    DType.I64,
    DType.U8,
    DType.BOOL,
}
ANY = COMPUTED | {DType.U16, DType.U32, DType.U64}
"""PyTorch stores and converts the last three, but has next to no kernels for them."""

_WIDER = {DType.U16: DType.I64, DType.U32: DType.I64, DType.F16: DType.F32}
TABLE = OpTable("PyTorch", ANY, COMPUTED, _WIDER)
emits = TABLE.emits
