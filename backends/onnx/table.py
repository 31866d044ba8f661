"""Which ops have a spelling in ONNX, and on what terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from irgraph import ops
from irgraph.backends.onnx.schema import OPSETS, Wire
from irgraph.ir.op import Op
from irgraph.ir.types import DType

if TYPE_CHECKING:
    from irgraph.backends.onnx.writer import Writer

# The standard allows more types than these, but ONNX Runtime has no kernels for the rest.
FLOATS = frozenset({DType.F16, DType.F32})
REALS = FLOATS | {DType.F64}
NUMBERS = REALS | {DType.I32, DType.I64}
ANY = frozenset(DType)

Write: TypeAlias = Callable[[Any, "Writer"], Wire | Sequence[Wire | None]]
"""Adds the operators for an op. A result that nobody reads may be None."""
Check: TypeAlias = Callable[[Any, int], str | None]
"""From an op and the opset to the reason why the spelling does not apply."""

_WriteT = TypeVar("_WriteT", bound=Write)


@dataclass(frozen=True)
class Spelling:
    write: Write
    dtypes: Set[DType]
    since: int
    check: Check | None

    def objection(self, op: Op, opset: int) -> str | None:
        if opset < self.since:
            return f"{op.mnemonic} needs opset {self.since} or later"
        if not self.takes_dtype(op):
            return f"ONNX Runtime cannot compute {op.mnemonic} in {data_dtype(op).value}"
        return self.check(op, opset) if self.check else None

    def takes_dtype(self, op: Op) -> bool:
        return self.dtypes is ANY or data_dtype(op) in self.dtypes


SPELLINGS: dict[type[Op], Spelling] = {}


def spells(
    *kinds: type[Op], dtypes: Set[DType], since: int = OPSETS[0], unless: Check | None = None
) -> Callable[[_WriteT], _WriteT]:
    """Enter the decorated function in the table, for exactly these classes."""

    def enter(write: _WriteT) -> _WriteT:
        SPELLINGS.update(dict.fromkeys(kinds, Spelling(write, dtypes, since, unless)))
        return write

    return enter


def data_dtype(op: Op) -> DType:
    """The type that an op computes in."""
    return op.x.dtype if isinstance(op, ops.Where) else op.operands[0].dtype
