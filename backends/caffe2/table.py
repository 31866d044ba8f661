"""The table of Caffe2's operators, and the types that they take on a CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irgraph.backends.caffe2.net import DATA_TYPES
from irgraph.backends.common.table import OpTable, Write
from irgraph.ir.op import Op
from irgraph.ir.types import DType

FLOAT = frozenset({DType.F32})
FLOATS = FLOAT | {DType.F64}
NUMBERS = FLOATS | {DType.I32, DType.I64}
ANY = frozenset(DATA_TYPES)

_WIDER = dict.fromkeys(ANY - NUMBERS, DType.I32) | {DType.I32: DType.I64}
TABLE = OpTable("Caffe2", ANY, FLOAT, _WIDER)
emits = TABLE.emits


def emits_matched(kind: type[Op], match: Callable[[Any], object]) -> Callable[[Write], object]:
    """Like `emits`, where the function is also handed what `match` has found in the op."""
    return lambda write: emits(kind, when=match)(lambda op, e: write(op, e, match(op)))
