"""TensorArray and TensorList, as one tensor with the elements on its first axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.model.nodes import TFNode
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder
from irgraph.transform.sizes import known_scalar


@dataclass(frozen=True)
class TensorList:
    """`rows` is None until something is written. Elements that are never written are zeros."""

    length: Dim
    rows: Value | None = None
    grows: bool = False

    def with_rows(self, b: Builder, start: Dim, rows: Value) -> TensorList:
        """The list with elements from `start` on replaced."""
        if self.grows and not dims.always_at_most(start, self.length):
            raise UnsupportedError("a list may grow only at its end")

        def kept(first: Dim, count: Dim) -> list[Value]:
            if count == 0:
                return []
            if self.rows is None:
                return [b.full((count, *rows.shape[1:]), 0, rows.dtype)]
            return [b.narrow(self.rows, 0, first, count)]

        stop = start + rows.shape[0]
        tail = kept(stop, dims.maximum(self.length - stop, 0))
        joined = b.concat([*kept(0, start), rows, *tail], 0)
        return TensorList(joined.shape[0], joined, self.grows)


@dataclass(frozen=True, eq=False)
class Collector:
    """A list that a loop fills, as one step sees it. `index` is None for the end of the list."""

    before: TensorList
    element: Value | None = None
    index: Value | None = None
    grows: bool = False


ListResult = Value | TensorList | Collector


def _list(item: object) -> TensorList:
    if isinstance(item, Collector):
        raise UnsupportedError("a loop may read a list or write it, but not both")
    if not isinstance(item, TensorList):
        raise UnsupportedError("its list comes from an op that is not supported")
    return item


def _rows(item: object) -> Value:
    rows = _list(item).rows
    if rows is None:
        raise UnsupportedError("a list is read before anything is written to it")
    return rows


def _known(value: Value, what: str) -> Dim:
    size = known_scalar(value)
    if size is None:
        raise UnsupportedError(f"{what} depends on the data")
    return size


def _counts_up_to(indices: Value, length: Dim) -> bool:
    if (known := ops.known_sizes(indices)) is not None:
        return len(known) == length and known.tolist() == list(range(len(known)))
    cast = indices.producer(ops.Cast)
    return (cast.x if cast else indices).producer(ops.Range) == ops.Range(length)


def _read(b: Builder, source: object, index: Value) -> Value:
    position = known_scalar(index)
    if position is None:
        return b.emit(ops.Gather(_rows(source), index))
    return b.index(_rows(source), 0, position)


def _gather(b: Builder, source: object, indices: Value) -> Value:
    rows = _rows(source)
    return rows if _counts_up_to(indices, rows.shape[0]) else b.emit(ops.Gather(rows, indices))


def _write(
    b: Builder, target: object, index: Value | None, element: Value, grows: bool = False
) -> TensorList | Collector:
    if isinstance(target, Collector):
        if target.element is not None:
            raise UnsupportedError("a loop may write only one element of a list in each step")
        return Collector(target.before, element, index, grows)
    before = _list(target)
    position = before.length if index is None else _known(index, "the index")
    before = replace(before, grows=before.grows or grows)
    return before.with_rows(b, position, b.expand_dims(element, 0))


def _reserve(b: Builder, size: Value, grows: bool = False) -> TensorList:
    return TensorList(_known(size, "the length of the list"), None, grows)


def _scatter(b: Builder, target: object, indices: Value, rows: Value) -> TensorList:
    if not _counts_up_to(indices, rows.shape[0]):
        raise UnsupportedError("only the indices 0, 1, 2 and so on can be written at once")
    return _list(target).with_rows(b, 0, rows)


def _length(b: Builder, source: object) -> Value:
    return b.sizes(_list(source).length, DType.I32)


def _concat(b: Builder, source: object) -> Value:
    rows = _rows(source)
    return b.reshape(rows, (rows.shape[0] * rows.shape[1], *rows.shape[2:]))


def _empty(b: Builder) -> TensorList:
    return TensorList(0, None, grows=True)


def _from_tensor(b: Builder, rows: Value) -> TensorList:
    return TensorList(rows.shape[0], rows)


def _stack(b: Builder, source: object) -> Value:
    return _rows(source)


def _push(b: Builder, target: object, element: Value) -> TensorList | Collector:
    return _write(b, target, None, element, grows=True)


# A TensorArray is changed through its handle, and a "flow" orders the changes. Here the flow
# carries the list, as in the later ops, and the handle is not looked at.
LIST_OPS: dict[str, tuple[Callable[..., ListResult], tuple[int, ...]]] = {
    "EmptyTensorList": (_empty, ()),
    "TensorListReserve": (_reserve, (1,)),
    "TensorListFromTensor": (_from_tensor, (0,)),
    "TensorListGetItem": (_read, (0, 1)),
    "TensorListGather": (_gather, (0, 1)),
    "TensorListSetItem": (_write, (0, 1, 2)),
    "TensorListPushBack": (_push, (0, 1)),
    "TensorListStack": (_stack, (0,)),
    "TensorListConcatV2": (_concat, (0,)),
    "TensorListLength": (_length, (0,)),
    "TensorArrayV3": (_reserve, (0,)),
    "TensorArrayScatterV3": (_scatter, (3, 1, 2)),
    "TensorArrayReadV3": (_read, (2, 1)),
    "TensorArrayGatherV3": (_gather, (2, 1)),
    "TensorArrayWriteV3": (_write, (3, 1, 2)),
    "TensorArrayConcatV3": (_concat, (1,)),
    "TensorArraySizeV3": (_length, (1,)),
}
"""For each op, its function and the inputs that this takes."""


def convert_list_op(node: TFNode, inputs: Sequence[object], b: Builder) -> list[ListResult]:
    function, positions = LIST_OPS[node.op]
    grows = any(map(node.attributes.get, ("dynamic_size", "resize_if_index_out_of_bounds")))
    result = function(b, *(inputs[i] for i in positions), **({"grows": True} if grows else {}))
    return [result, result] if node.op == "TensorArrayV3" else [result]
