"""A target's table of ops. It decides what is objected to, what is widened and what is written."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

from irgraph import ops
from irgraph.errors import UnsupportedError, UsageError
from irgraph.ir.graph import Graph, Value
from irgraph.ir.op import Op, is_built_in, result_types
from irgraph.ir.types import DType
from irgraph.registry import BACKENDS
from irgraph.transform.rewriting import Rewriter

Write: TypeAlias = Callable[..., Any]
"""From an op and the target's emitter to what stands for the op's results."""
_WriteT = TypeVar("_WriteT", bound=Write)
_EVERY_VERSION = range(sys.maxsize)


class Entry(NamedTuple):
    """One way to write an op."""

    write: Write
    dtypes: Collection[DType]
    when: Callable[[Any], object] | None
    needs: str
    versions: range


@dataclass
class OpTable:
    """An op may have several entries. The first that applies is taken, and plugins' come first."""

    target: str
    stored: Collection[DType]
    """Every type that a tensor can have on this target."""
    usual: Collection[DType]
    """The types that an entry computes in, unless it lists its own."""
    wider: Mapping[DType, DType]
    """For a type that lacks kernels, one that holds all its values."""
    _entries: dict[type[Op], list[Entry]] = field(default_factory=dict)

    def emits(
        self,
        *kinds: type[Op],
        dtypes: Collection[DType] | None = None,
        when: Callable[[Any], object] | None = None,
        needs: str = "other options",
        versions: range = _EVERY_VERSION,
    ) -> Callable[[_WriteT], _WriteT]:
        """Enter the decorated function for exactly these classes. `needs` puts `when` in words."""

        def enter(write: _WriteT) -> _WriteT:
            entry = Entry(write, self.usual if dtypes is None else dtypes, when, needs, versions)
            for kind in kinds:
                entries = self._entries.setdefault(kind, [])
                entries.insert(len(entries) if is_built_in(write) else 0, entry)
            return write

        return enter

    def entry(self, op: Op, version: int = 0) -> Entry:
        """The way to write an op to which there is no objection."""
        if found := self._find(op, version):
            return found
        raise UnsupportedError(self._reason(op, version))

    def oldest_version(self, graph: Graph, oldest: int, newest: int) -> int:
        """The first version, from `oldest` on, that has the entry which each op has in `newest`."""
        late = {k for k, each in self._entries.items() if any(e.versions[0] > oldest for e in each)}
        entries = (self.entry(node.op, newest) for node in graph.walk() if type(node.op) in late)
        return max([oldest, *(entry.versions[0] for entry in entries)])

    def objection(self, op: Op, version: int = 0) -> str | None:
        """Why the op cannot be written as it stands, or None."""
        if type(op) in self._entries:
            for type_ in (*[value.type for value in op.operands], *result_types(op)):
                if type_.dtype not in self.stored:
                    return f"{self.target} cannot compute with {type_.dtype.value}"
        return None if self._find(op, version) else self._reason(op, version)

    def widen(self, op: Op, b: Rewriter) -> Sequence[Value] | None:
        """Compute in a wider type that has a kernel. Casting back wraps as the narrow one would."""
        wide = narrow = op.computing_dtype
        while all(narrow in entry.dtypes for entry in self._entries_for(op, wide)):
            if wide not in self.wider:
                return None
            wide = self.wider[wide]
        if isinstance(op, ops.Where):
            widened: Op = ops.Where(op.condition, b.cast(op.x, wide), b.cast(op.y, wide))
        else:
            widened = op.map_operands(lambda v: b.cast(v, wide) if v.dtype is narrow else v)
        results = zip(b.emit_all(widened), b.node.results, strict=True)
        return [b.cast(new, old.dtype) for new, old in results]

    def _entries_for(self, op: Op, dtype: DType) -> list[Entry]:
        return [entry for entry in self._entries.get(type(op), ()) if dtype in entry.dtypes]

    def _find(self, op: Op, version: int) -> Entry | None:
        dtype = op.computing_dtype
        for entry in self._entries.get(type(op), ()):
            applies = dtype in entry.dtypes and version in entry.versions
            if applies and (entry.when is None or entry.when(op)):
                return entry
        return None

    def _reason(self, op: Op, version: int) -> str:
        entries = self._entries_for(op, op.computing_dtype)
        if type(op) not in self._entries:
            if not type(op).__module__.startswith("irgraph."):
                return f"{op.mnemonic} has no `decompose`, and no @irgraph.emits for this target"
            return f"{self.target} has no {op.mnemonic} operator"
        if not entries:
            return f"{self.target} cannot compute {op.mnemonic} in {op.computing_dtype.value}"
        for entry in entries:
            if entry.when is None or entry.when(op):
                first, last = entry.versions[0], entry.versions[-1]
                wanted = f"{first} or later" if version < first else f"{last} or earlier"
                return f"{op.mnemonic} needs opset {wanted}"
        return f"{self.target} has {op.mnemonic} only with {entries[-1].needs}"


def emits(
    target: str,
    *kinds: type[Op],
    dtypes: Collection[DType] | None = None,
    when: Callable[[Any], object] | None = None,
) -> Callable[[_WriteT], _WriteT]:
    """Have a built-in target write these ops with the decorated `function(op, e)`.

    It applies to operands of the given `dtypes`, by default float32, and where `when(op)` holds.
    """
    table: OpTable | None = getattr(BACKENDS[target], "table", None)
    if table is None:
        raise UsageError(f"the target {target} has no table of ops")
    return table.emits(*kinds, dtypes=dtypes or {DType.F32}, when=when)
