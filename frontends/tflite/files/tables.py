"""The tables of a flatbuffer. A field is named by its position in the schema."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from flatbuffers import number_types, table

from irgraph.formats.untrusted import MAX_VALUES, Budget
from irgraph.ir.types import Array

T = TypeVar("T")

_SCALARS = {
    "b": number_types.Uint8Flags,
    "i": number_types.Int32Flags,
    "f": number_types.Float32Flags,
    "q": number_types.Uint64Flags,
}
_VALUES_PER_TABLE = 4


class Table:
    """Raises `ValueError`, `TypeError` or `struct.error` for an offset outside the buffer."""

    def __init__(self, data: memoryview, position: int, budget: Budget) -> None:
        budget.spend(values=_VALUES_PER_TABLE)
        self.budget = budget
        self._table = inner = table.Table(data, position)
        layout = position - inner.Get(number_types.SOffsetTFlags, position)
        count = inner.Get(number_types.VOffsetTFlags, layout) // 2 - 2
        if count < 0:
            raise ValueError("a table has no layout")
        budget.spend(values=count // 16)
        self._offsets: list[int] = np.frombuffer(data, "<u2", count, layout + 4).tolist()

    @classmethod
    def root(cls, data: memoryview) -> Table:
        """Many offsets may lead to one table, so what is read is counted against the size."""
        budget = Budget(len(data), min(4 * len(data), MAX_VALUES))
        return cls(data, table.Table(data, 0).Indirect(0), budget)

    def has_fields_from(self, field: int) -> bool:
        return any(self._offsets[field:])

    def number(self, field: int, kind: str = "i", default: float = 0) -> Any:
        offset = self._offset(field)
        return self._table.Get(_SCALARS[kind], self._table.Pos + offset) if offset else default

    def span(self, field: int) -> tuple[int, int]:
        """Where a vector starts, and its number of elements."""
        offset = self._offset(field)
        return (self._table.Vector(offset), self._table.VectorLen(offset)) if offset else (0, 0)

    def array(self, field: int, dtype: str) -> Array:
        start, count = self.span(field)
        view = np.frombuffer(self._table.Bytes, dtype, count, start)
        self.budget.spend(view.nbytes)
        return view.copy()

    def integers(self, field: int) -> tuple[int, ...]:
        array = self.array(field, "<i4")
        self.budget.spend(values=array.size)
        return tuple(array.tolist())

    def text(self, field: int) -> str:
        return self.array(field, "u1").tobytes().decode(errors="replace")

    def table(self, field: int) -> Table | None:
        offset = self._offset(field)
        return self._at(self._table.Pos + offset) if offset else None

    def tables(self, field: int) -> list[Table]:
        start, count = self.span(field)
        return [self._at(start + 4 * index) for index in range(count)]

    def _at(self, pointer: int) -> Table:
        return Table(self._table.Bytes, self._table.Indirect(pointer), self.budget)

    def _offset(self, field: int) -> int:
        return self._offsets[field] if field < len(self._offsets) else 0


def pick(items: Sequence[T], index: int, noun: str) -> T:
    if not 0 <= index < len(items):
        raise ValueError(f"it refers to {noun} {index}, of {len(items)}")
    return items[index]
