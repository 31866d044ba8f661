"""The table of ONNX's operators, and the types that ONNX Runtime has kernels for."""

from __future__ import annotations

from irgraph.backends.common.table import OpTable
from irgraph.backends.onnx.schema import ELEMENT_TYPES, OPSETS
from irgraph.ir.types import DType

FLOATS = frozenset({DType.F16, DType.F32})
REALS = FLOATS | {DType.F64}
NUMBERS = REALS | {DType.I32, DType.I64}
ANY = frozenset(ELEMENT_TYPES)

_SMALL = (DType.BOOL, DType.I8, DType.U8, DType.I16, DType.U16)
_WIDER = dict.fromkeys(_SMALL, DType.I32) | {DType.U32: DType.I64}
TABLE = OpTable("ONNX Runtime", ANY, FLOATS, _WIDER)
emits = TABLE.emits


def since(opset: int) -> range:
    return range(opset, OPSETS.stop)
