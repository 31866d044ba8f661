"""The table of spellings, which decides both what is objected to and what is emitted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, cast

from irgraph import ops
from irgraph.backends.caffe2.emitter import Emitter
from irgraph.backends.caffe2.net import DATA_TYPES, Blob
from irgraph.errors import UnsupportedError
from irgraph.ir.op import Op
from irgraph.ir.types import DType

OpT = TypeVar("OpT", bound=Op)
T = TypeVar("T")
Spell: TypeAlias = Callable[[OpT, Emitter], Blob | Sequence[Blob]]

FLOAT = frozenset({DType.F32})
FLOATS = FLOAT | {DType.F64}
NUMBERS = FLOATS | {DType.I32, DType.I64}
ANY = frozenset(DATA_TYPES)


@dataclass(frozen=True)
class _Spelling:
    spell: Spell[Any]
    dtypes: Collection[DType]
    when: Callable[[Any], object] | None


_SPELLINGS: dict[type[Op], list[_Spelling]] = defaultdict(list)


def spells(
    kind: type[OpT],
    dtypes: Collection[DType] = FLOAT,
    when: Callable[[OpT], object] | None = None,
) -> Callable[[Spell[OpT]], Spell[OpT]]:
    """Register a way to write an op on data of these types. The first that applies is taken."""

    def register(spell: Spell[OpT]) -> Spell[OpT]:
        _SPELLINGS[kind].append(_Spelling(spell, dtypes, when))
        return spell

    return register


def spells_matched(
    kind: type[OpT], match: Callable[[OpT], T | None]
) -> Callable[[Callable[[OpT, Emitter, T], Blob]], None]:
    """Like `spells` for float32, where the spelling is handed what `match` has found in the op."""

    def register(spell: Callable[[OpT, Emitter, T], Blob]) -> None:
        spells(kind, when=match)(lambda op, e: spell(op, e, cast(T, match(op))))

    return register


def data_type(op: Op) -> DType:
    """The type of the elements that an op works on, as opposed to its conditions and indices."""
    if isinstance(op, ops.Constant):
        return op.data.dtype
    if isinstance(op, ops.Where):
        return op.x.dtype
    return op.operands[0].dtype if op.operands else DType.I64


def objection(op: Op) -> str | None:
    """Why the op has no spelling as it stands, or None."""
    dtypes = [data_type(op), *(value.dtype for value in op.operands)]
    for dtype in [*dtypes, op.dtype] if isinstance(op, ops.Cast | ops.Sizes) else dtypes:
        if dtype not in ANY:
            return f"Caffe2 cannot compute with {dtype.value} on a CPU"
    if _spelling(op):
        return None
    if type(op) not in _SPELLINGS:
        return f"Caffe2 has no {op.mnemonic} operator"
    if all(data_type(op) not in each.dtypes for each in _SPELLINGS[type(op)]):
        return f"Caffe2 has no {op.mnemonic} operator for {data_type(op).value}"
    return f"Caffe2 has no {op.mnemonic} operator for this layout, padding or range of values"


def spell_nodes(e: Emitter) -> list[Blob]:
    """Write every node of the emitter's graph, and give the blobs of its outputs."""
    for node in e.graph:
        e.node, e.label = node, node.origin.name if node.origin else ""
        spell = _spelling(node.op)
        if spell is None:
            raise UnsupportedError(f"{node}: {objection(node.op)}")
        spelled = spell(node.op, e)
        blobs = [spelled] if isinstance(spelled, Blob) else spelled
        for value, blob in zip(node.results, blobs, strict=True):
            if blob.type is None:
                blob.type, blob.name = value.type, value.name or blob.name
            e.blobs[value] = blob
    e.label = ""
    return [e.blobs[value] for value in e.graph.outputs]


def _spelling(op: Op) -> Spell[Any] | None:
    dtype = data_type(op)
    for each in _SPELLINGS.get(type(op), ()):
        if dtype in each.dtypes and (each.when is None or each.when(op)):
            return each.spell
    return None
