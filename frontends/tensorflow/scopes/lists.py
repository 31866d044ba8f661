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
from irgraph.formulas.indexing import boolean_mask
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


class Rows(NamedTuple):
    """Elements as the rows of one tensor."""

    values: Value
    written: Value
    """1 for each row that was written. The others change shape if the written ones do."""

    @classmethod
    def of(cls, b: Builder, values: Value) -> Rows:
        return cls(values, b.full(values.shape[:1], 1, DType.I64))


@record
class TensorList:
    """Elements of one shape. `rows` is None until something is written."""

    length: Dim
    rows: Rows | None = None
    grows: bool = False
    declared: Element | None = None
    """What the source says of the elements to come."""

    @property
    def element(self) -> Element | None:
        return self.rows and Element(self.rows.values.dtype, self.rows.values.shape[1:])

    @property
    def parts(self) -> list[Value]:
        return list(self.rows or ())

    def with_parts(self, parts: Sequence[Value]) -> TensorList:
        return TensorList(parts[0].shape[0], Rows(*parts), self.grows) if parts else self

    def blank(self, b: Builder, element: Element) -> AnyList:
        """As many elements of zeros."""
        if element.shape is not None:
            zeros = b.full((self.length, *element.shape), 0, element.dtype)
            return self.with_parts([zeros, b.full([self.length], 0, DType.I64)])
        nothing = b.full([0], 0, element.dtype)
        return UnevenList(nothing, _blank_table(b, self.length, element), element, self.grows)

    def uneven(self, b: Builder, element: Element) -> UnevenList:
        values, written = self.parts
        kept = boolean_mask(b, values, written)
        entry = b.sizes([dims.product(values.shape[1:]), *values.shape[1:]])
        is_written = b.reshape(b.cast(written, DType.BOOL), (self.length, 1))
        table = b.where(is_written, entry, _blank_table(b, 1, element))
        return UnevenList(b.reshape(kept, [kept.type.size]), table, element, self.grows)

    def stack(self, b: Builder) -> Value:
        if self.rows is not None:
            return self.rows.values
        if self.declared is None:
            raise UnsupportedError("a list is read before anything is written to it")
        return self.blank(b, self.declared).stack(b)

    def concat(self, b: Builder) -> tuple[Value, Value]:
        """The elements end to end, and their lengths."""
        return _end_to_end(b, self.stack(b))

    def read(self, b: Builder, index: Value) -> Value:
        position = known_scalar(index)
        if position is None:
            return b.emit(ops.Gather(self.stack(b), index))
        return b.index(self.stack(b), 0, position)

    def resized(self, b: Builder, length: Dim) -> TensorList:
        if self.rows is None:
            return replace(self, length=length)
        return self.with_parts([_resized(b, x, length, _zeros(b, 1, x)) for x in self.rows])

    def write(self, b: Builder, index: Value | None, value: Value) -> AnyList:
        """The list with one element replaced, or without `index` appended."""
        element = Element(value.dtype, value.shape)
        if self.element not in (None, element):
            return self.uneven(b, element.shared_with(self.element)).write(b, index, value)
        position = self.length if index is None else known_scalar(index)
        if position is not None:
            return self.with_rows(b, position, Rows.of(b, b.expand_dims(value, 0)))
        assert index is not None
        longer = self.resized(b, _length_for(b, self, index))
        parts = longer.parts or longer.blank(b, element).parts
        pairs = zip(parts, (value, b.constant(1, DType.I64)), strict=True)
        return self.with_parts([_with_row(b, part, index, row) for part, row in pairs])

    def with_rows(self, b: Builder, start: Dim, rows: Rows) -> TensorList:
        """The list with elements from `start` on replaced."""
        whole = self
        if self.grows and not dims.always_at_most(start, self.length):
            whole = self.resized(b, dims.maximum(start, self.length))
        pairs = zip(whole.rows or (None, None), rows, strict=True)
        return self.with_parts([_spliced(b, old, whole.length, start, new) for old, new in pairs])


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
        places = b.mul(b.emit(ops.CumSum(is_written, 0)), is_written)
        return b.emit(ops.Gather(b.concat([_zeros(b, 1, rows), rows], 0), places))

    def concat(self, b: Builder) -> tuple[Value, Value]:
        """TensorFlow allows unwritten elements only if the others turn out to have one length."""

        def as_they_lie(b: Builder) -> tuple[Value, Value]:
            lengths = b.index(self.table, 1, 1)
            total = b.bind_size(b.reduce(ops.ReduceSum, lengths, [0]), "total")
            return b.reshape(self.cells, (total, *self._shape(b, self._largest(b))[1:])), lengths

        is_full = b.equal(b.reduce(ops.ReduceSum, self._is_written(b), [0]), self.length)
        joined, lengths = b.cond(is_full, as_they_lie, lambda b: _end_to_end(b, self.stack(b)))
        return joined, lengths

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


def _end_to_end(b: Builder, stack: Value) -> tuple[Value, Value]:
    count, length, *rest = stack.shape
    return b.reshape(stack, (count * length, *rest)), b.broadcast_to(b.sizes(length), [count])


def _zeros(b: Builder, count: Dim, like: Value) -> Value:
    return b.full((count, *like.shape[1:]), 0, like.dtype)


def _spliced(b: Builder, old: Value | None, length: Dim, start: Dim, new: Value) -> Value:
    def kept(first: Dim, count: Dim) -> list[Value]:
        if count == 0:
            return []
        return [_zeros(b, count, new) if old is None else b.narrow(old, 0, first, count)]

    stop = start + new.shape[0]
    # A list that grows may end before `stop`.
    tail = kept(dims.minimum(stop, length), dims.maximum(length - stop, 0))
    return b.concat([*kept(0, start), new, *tail], 0)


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
