"""TensorArray and TensorList, as plain tensors that branches and loops can carry.

Elements of one shape are the rows of one tensor. Elements of several shapes lie end to end in a
vector, beside a table of their sizes. An element that is never written reads as zeros.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.records import record
from irgraph.transform.builder import Builder
from irgraph.transform.sizes import known_scalar

_UNWRITTEN = -1


class Element(NamedTuple):
    """What the elements of a list have in common. None is a size in which they may differ."""

    dtype: DType
    sizes: tuple[Dim | None, ...]

    @property
    def shape(self) -> tuple[Dim, ...] | None:
        known = tuple(size for size in self.sizes if size is not None)
        return known if len(known) == len(self.sizes) else None

    def shared_with(self, other: Element, hidden: Set[str] = frozenset()) -> Element:
        """What both have in common, as far as that can be said without the `hidden` symbols."""
        if (self.dtype, len(self.sizes)) != (other.dtype, len(other.sizes)):
            raise UnsupportedError("the elements of a list differ in rank or dtype")
        pairs = zip(self.sizes, other.sizes, strict=True)
        sizes = (
            a if a == b and a is not None and not hidden & dims.symbols(a) else None
            for a, b in pairs
        )
        return Element(self.dtype, tuple(sizes))


@record
class TensorList:
    """Elements of one shape. `rows` is None until something is written."""

    length: Dim
    rows: Value | None = None
    grows: bool = False
    declared: Element | None = None
    """What the source says of the elements to come."""

    @classmethod
    def of(cls, rows: Value, grows: bool = False) -> TensorList:
        return cls(rows.shape[0], rows, grows)

    @property
    def element(self) -> Element | None:
        return None if self.rows is None else Element(self.rows.dtype, self.rows.shape[1:])

    @property
    def parts(self) -> list[Value]:
        return [] if self.rows is None else [self.rows]

    def with_parts(self, parts: Sequence[Value]) -> TensorList:
        return TensorList.of(parts[0], self.grows) if parts else self

    def blank(self, b: Builder, element: Element) -> AnyList:
        """As many elements of zeros."""
        if element.shape is not None:
            return TensorList.of(
                b.full((self.length, *element.shape), 0, element.dtype), self.grows
            )
        nothing = b.full([0], 0, element.dtype)
        return UnevenList(nothing, _blank_table(b, self.length, element), element, self.grows)

    def uneven(self, b: Builder, element: Element) -> UnevenList:
        rows = self.stack(b)
        entry = b.sizes([dims.product(rows.shape[1:]), *rows.shape[1:]])
        table = b.broadcast_to(entry, (self.length, rows.rank))
        return UnevenList(b.reshape(rows, [rows.type.size]), table, element, self.grows)

    def stack(self, b: Builder) -> Value:
        if self.rows is not None:
            return self.rows
        if self.declared is None:
            raise UnsupportedError("a list is read before anything is written to it")
        return self.blank(b, self.declared).stack(b)

    def concat(self, b: Builder, fills: bool = False) -> Value:
        rows = self.stack(b)
        return b.reshape(rows, (rows.shape[0] * rows.shape[1], *rows.shape[2:]))

    def read(self, b: Builder, index: Value) -> Value:
        position = known_scalar(index)
        if position is None:
            return b.emit(ops.Gather(self.stack(b), index))
        return b.index(self.stack(b), 0, position)

    def resized(self, b: Builder, length: Dim) -> TensorList:
        if self.rows is None:
            return replace(self, length=length)
        blank = b.full((1, *self.rows.shape[1:]), 0, self.rows.dtype)
        return TensorList.of(_resized(b, self.rows, length, blank), self.grows)

    def write(self, b: Builder, index: Value | None, value: Value) -> AnyList:
        """The list with one element replaced, or without `index` appended."""
        element = Element(value.dtype, value.shape)
        if self.element not in (None, element):
            return self.uneven(b, element.shared_with(self.element)).write(b, index, value)
        position = self.length if index is None else known_scalar(index)
        if position is not None:
            return self.with_rows(b, position, b.expand_dims(value, 0))
        assert index is not None
        rows = replace(self.resized(b, _length_for(b, self, index)), declared=element).stack(b)
        return TensorList.of(_with_row(b, rows, index, value), self.grows)

    def with_rows(self, b: Builder, start: Dim, rows: Value) -> TensorList:
        """The list with elements from `start` on replaced."""
        if self.grows and not dims.always_at_most(start, self.length):
            return self.resized(b, dims.maximum(start, self.length))._spliced(b, start, rows)
        return self._spliced(b, start, rows)

    def _spliced(self, b: Builder, start: Dim, rows: Value) -> TensorList:
        def kept(first: Dim, count: Dim) -> list[Value]:
            if count == 0:
                return []
            if self.rows is None:
                return [b.full((count, *rows.shape[1:]), 0, rows.dtype)]
            return [b.narrow(self.rows, 0, first, count)]

        stop = start + rows.shape[0]
        # A list that grows may end before `stop`.
        tail = kept(dims.minimum(stop, self.length), dims.maximum(self.length - stop, 0))
        return TensorList.of(b.concat([*kept(0, start), rows, *tail], 0), self.grows)


@record
class UnevenList:
    """Elements of several shapes. A row of `table` is an element's count of cells and its sizes."""

    cells: Value
    table: Value
    element: Element
    grows: bool = False

    @property
    def length(self) -> Dim:
        return self.table.shape[0]

    @property
    def parts(self) -> list[Value]:
        return [self.cells, self.table]

    def with_parts(self, parts: Sequence[Value]) -> UnevenList:
        return replace(self, cells=parts[0], table=parts[1])

    def uneven(self, b: Builder, element: Element) -> UnevenList:
        return self if element == self.element else replace(self, element=element)

    def stack(self, b: Builder) -> Value:
        """TensorFlow stacks only elements that turn out to have one shape."""
        is_written = self._is_written(b)
        count = b.bind_size(b.reduce(ops.ReduceSum, is_written, [0]), "written")
        rows = b.reshape(self.cells, (count, *self._shape(b, self._largest(b))))
        zeros = b.full((1, *rows.shape[1:]), 0, rows.dtype)
        places = b.mul(b.emit(ops.CumSum(is_written, 0)), is_written)
        return b.emit(ops.Gather(b.concat([zeros, rows], 0), places))

    def concat(self, b: Builder, fills: bool = False) -> Value:
        """With `fills`, an element that is not written is as long as the others."""

        def as_they_lie(b: Builder) -> list[Value]:
            lengths = b.maximum(b.index(self.table, 1, 1), 0)
            total = b.bind_size(b.reduce(ops.ReduceSum, lengths, [0]), "total")
            return [b.reshape(self.cells, (total, *self._shape(b, self._largest(b))[1:]))]

        if not fills:
            return as_they_lie(b)[0]
        count = b.reduce(ops.ReduceSum, self._is_written(b), [0])
        is_full = b.equal(count, self.length)
        return b.cond(is_full, as_they_lie, lambda b: [TensorList.of(self.stack(b)).concat(b)])[0]

    def read(self, b: Builder, index: Value) -> Value:
        entry = b.emit(ops.Gather(self.table, index))
        is_written = b.less(_UNWRITTEN, b.index(entry, 0, 1))
        shape = self._shape(b, b.where(is_written, entry, self._largest(b)))
        places = b.add(b.emit(ops.Range(dims.product(shape))), b.add(self._start(b, index), 1))
        padded = b.concat([b.full([1], 0, self.cells.dtype), self.cells], 0)
        return b.reshape(b.emit(ops.Gather(padded, b.where(is_written, places, 0))), shape)

    def resized(self, b: Builder, length: Dim) -> UnevenList:
        table = _resized(b, self.table, length, _blank_table(b, 1, self.element))
        if dims.always_at_most(self.length, length):
            return replace(self, table=table)
        kept = b.bind_size(self._start(b, b.sizes(length)), "kept")
        return replace(self, cells=b.narrow(self.cells, 0, 0, kept), table=table)

    def write(self, b: Builder, index: Value | None, value: Value) -> UnevenList:
        element = self.element.shared_with(Element(value.dtype, value.shape))
        cells, entry = b.reshape(value, [value.type.size]), b.sizes([value.type.size, *value.shape])
        if index is None:
            table = b.concat([self.table, b.expand_dims(entry, 0)], 0)
            return UnevenList(b.concat([self.cells, cells], 0), table, element, self.grows)
        start = b.bind_size(self._start(b, index), "start")
        stop = b.bind_size(self._start(b, b.add(index, 1)), "stop")
        after = b.narrow(self.cells, 0, stop, self.cells.shape[0] - stop)
        joined = b.concat([b.narrow(self.cells, 0, 0, start), cells, after], 0)
        table = _resized(b, self.table, _length_for(b, self, index), _blank_table(b, 1, element))
        return UnevenList(joined, _with_row(b, table, index, entry), element, self.grows)

    def _is_written(self, b: Builder) -> Value:
        return b.cast(b.less(_UNWRITTEN, b.index(self.table, 1, 1)), DType.I64)

    def _start(self, b: Builder, index: Value) -> Value:
        """How many cells lie before an element."""
        is_before = b.less(b.emit(ops.Range(self.length)), b.cast(index, DType.I64))
        return b.reduce(ops.ReduceSum, b.where(is_before, b.index(self.table, 1, 0), 0), [0])

    def _largest(self, b: Builder) -> Value:
        zeros = b.full((1, self.table.shape[1]), 0, DType.I64)
        return b.reduce(ops.ReduceMax, b.concat([zeros, self.table], 0), [0])

    def _shape(self, b: Builder, entry: Value) -> tuple[Dim, ...]:
        return tuple(
            b.bind_size(b.index(entry, 0, column), "element") if size is None else size
            for column, size in enumerate(self.element.sizes, start=1)
        )


AnyList: TypeAlias = TensorList | UnevenList


@dataclass(frozen=True, eq=False)
class Collector:
    """A list that a Scan fills, as one step sees it. `index` is None for the end of the list."""

    before: TensorList
    element: Value | None = None
    index: Value | None = None
    grows: bool = False


def conformed(b: Builder, own: AnyList, other: AnyList, hidden: Set[str]) -> AnyList:
    """`own` in a form that can hold `other` too, so that one set of tensors can carry either.

    The `hidden` symbols belong to a branch or loop, and are not known where the two meet.
    """
    if other.element is None:
        return own
    shared = other.element.shared_with(own.element or other.element, hidden)
    if isinstance(own, TensorList) and own.rows is None:
        return own.blank(b, shared)
    is_even = isinstance(own, TensorList) and isinstance(other, TensorList)
    return own if is_even else own.uneven(b, shared)


def _length_for(b: Builder, target: AnyList, index: Value) -> Dim:
    """The length of a list once it is written at `index`."""
    if not target.grows:
        return target.length
    missing = b.maximum(b.sub(b.cast(index, DType.I64), target.length - 1), 0)
    return target.length + b.bind_size(missing, "added")


def _resized(b: Builder, rows: Value, length: Dim, blank: Value) -> Value:
    kept = b.narrow(rows, 0, 0, dims.minimum(rows.shape[0], length))
    added = dims.maximum(length - rows.shape[0], 0)
    if added == 0:
        return kept
    longer = b.concat([kept, b.broadcast_to(blank, (added, *rows.shape[1:]))], 0)
    return b.reshape(longer, (length, *rows.shape[1:]))


def _with_row(b: Builder, rows: Value, index: Value, row: Value) -> Value:
    is_chosen = b.equal(b.emit(ops.Range(rows.shape[0])), b.cast(index, DType.I64))
    return b.where(b.reshape(is_chosen, (rows.shape[0], *[1] * row.rank)), row, rows)


def _blank_table(b: Builder, length: Dim, element: Element) -> Value:
    entry = b.sizes([0, *[_UNWRITTEN] * len(element.sizes)])
    return b.broadcast_to(entry, (length, entry.shape[0]))
