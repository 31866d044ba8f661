"""The ops on lists.

A TensorArray is changed through its handle, and a "flow" orders the changes. Here the flow carries
the list, as in the later TensorList ops, and the handle is not looked at.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias, TypeVar

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.model.nodes import TFNode
from irgraph.frontends.tensorflow.scopes.lists import (
    AnyList,
    Collector,
    Element,
    Rows,
    TensorList,
    UnevenList,
)
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import MAX_RANK, DType
from irgraph.transform.builder import Builder
from irgraph.transform.sizes import partial_sizes

T = TypeVar("T")
ListResult: TypeAlias = Value | AnyList | Collector


def _list(item: object) -> AnyList:
    if isinstance(item, Collector):
        raise UnsupportedError("a Scan may read a list or write it, but not both")
    if not isinstance(item, AnyList):
        raise UnsupportedError("its list comes from an op that is not supported")
    return item


def _tensor(item: object) -> Value:
    if not isinstance(item, Value):
        raise UnsupportedError("a list can hold only tensors of real numbers")
    return item


def _size(b: Builder, value: Value) -> Dim:
    (size,) = partial_sizes(value)
    return b.bind_size(value, "length") if size is None else size


def _counts_up_to(indices: Value, length: Dim) -> bool:
    if (known := ops.known_sizes(indices)) is not None:
        return len(known) == length and known.tolist() == list(range(len(known)))
    cast = indices.producer(ops.Cast)
    return (cast.x if cast else indices).producer(ops.Range) == ops.Range(length)


def _empty(b: Builder) -> TensorList:
    return TensorList(0, grows=True)


def _reserve(b: Builder, size: Value) -> TensorList:
    return TensorList(_size(b, size))


def _from_tensor(b: Builder, rows: object) -> TensorList:
    return TensorList(0).with_parts(Rows.of(b, _tensor(rows)))


def _length(b: Builder, source: object) -> Value:
    return b.sizes(_list(source).length, DType.I32)


def _resize(b: Builder, source: object, size: Value) -> AnyList:
    return _list(source).resized(b, _size(b, size))


def _read(b: Builder, source: object, index: Value) -> Value:
    return _list(source).read(b, index)


def _stack(b: Builder, source: object) -> Value:
    return _list(source).stack(b)


def _concat(b: Builder, source: object, leading_dims: Value | None = None) -> list[ListResult]:
    if leading_dims is not None and leading_dims.type.size != 0:
        raise UnsupportedError("leading_dims, the lengths of unwritten elements, must be empty")
    return list(_list(source).concat(b))


def _gather(b: Builder, source: object, indices: Value) -> Value:
    whole = _list(source)
    if _counts_up_to(indices, whole.length):
        return whole.stack(b)
    if isinstance(whole, TensorList):
        return b.emit(ops.Gather(whole.stack(b), indices))

    def copy(b: Builder, part: AnyList, i: Value) -> AnyList:
        return part.write(b, i, whole.read(b, b.emit(ops.Gather(indices, i))))

    count = indices.shape[0]
    return _each(b, TensorList(count).blank(b, whole.element), count, copy).stack(b)


def _write(b: Builder, target: object, index: Value | None, element: object) -> ListResult:
    if not isinstance(target, Collector):
        return _list(target).write(b, index, _tensor(element))
    if target.element is not None:
        raise UnsupportedError("a Scan may write only one element of a list in each step")
    return replace(target, element=_tensor(element), index=index)


def _push(b: Builder, target: object, element: object) -> ListResult:
    return _write(b, target, None, element)


def _pop(b: Builder, source: object) -> list[ListResult]:
    whole = _list(source)
    return [whole.resized(b, whole.length - 1), whole.read(b, b.sizes(whole.length - 1))]


def _scatter(b: Builder, target: object, indices: Value, given: object) -> AnyList:
    whole, rows = _list(target), _tensor(given)
    element = Element(rows.dtype, rows.shape[1:])
    if whole.element is None:
        assert isinstance(whole, TensorList)
        if _counts_up_to(indices, rows.shape[0]):
            return whole.with_rows(b, 0, Rows.of(b, rows))
        whole = whole.blank(b, element)
    elif whole.element != element:
        whole = whole.uneven(b, whole.element.shared_with(element))

    def write(b: Builder, part: AnyList, i: Value) -> AnyList:
        return part.write(b, b.emit(ops.Gather(indices, i)), b.emit(ops.Gather(rows, i)))

    return _each(b, whole, rows.shape[0], write)


def _scatter_into(b: Builder, target: object, indices: Value, rows: object) -> AnyList:
    return _scatter(b, replace(_list(target), grows=True), indices, rows)


def _scatter_anew(b: Builder, indices: Value, rows: object, size: Value | None = None) -> AnyList:
    length = 0 if size is None else _size(b, b.maximum(size, 0))
    return _scatter(b, TensorList(length, grows=True), indices, rows)


def _split(b: Builder, given: object, lengths: Value, target: object = None) -> AnyList:
    joined = _tensor(given)
    count, rest = lengths.shape[0], joined.shape[1:]
    lengths = b.expand_dims(b.cast(lengths, DType.I64), 1)
    sizes = [b.broadcast_to(b.sizes(size), (count, 1)) for size in rest]
    cells = b.mul(lengths, dims.product(rest))
    return UnevenList(
        b.reshape(joined, [joined.type.size]),
        b.concat([cells, lengths, *sizes], 1),
        Element(joined.dtype, (None, *rest)),
        target is not None and _list(target).grows,
    )


def _each(
    b: Builder, start: AnyList, count: Dim, change: Callable[[Builder, AnyList, Value], AnyList]
) -> AnyList:
    """The list after one change for each position, none of which alters its form."""

    def step(body: Builder, states: Sequence[Value]) -> list[Value]:
        position, *parts = states
        return [body.add(position, 1), *change(body, start.with_parts(parts), position).parts]

    first = [b.constant(0, DType.I64), *start.parts]
    return start.with_parts(b.while_loop(lambda b, s: b.less(s[0], count), step, first)[1:])


class _ListOp(NamedTuple):
    convert: Callable[..., ListResult | list[ListResult]]
    inputs: tuple[int, ...]
    """Those that `convert` takes."""
    element_shape: int | None = None
    """The input that says what is known of the elements' shape."""


LIST_OPS = {
    "EmptyTensorList": _ListOp(_empty, (), 0),
    "TensorListReserve": _ListOp(_reserve, (1,), 0),
    "TensorListFromTensor": _ListOp(_from_tensor, (0,)),
    "TensorListScatter": _ListOp(_scatter_anew, (1, 0)),
    "TensorListScatterV2": _ListOp(_scatter_anew, (1, 0, 3)),
    "TensorListScatterIntoExistingList": _ListOp(_scatter_into, (0, 2, 1)),
    "TensorListSplit": _ListOp(_split, (0, 2)),
    "TensorListGetItem": _ListOp(_read, (0, 1), 2),
    "TensorListGather": _ListOp(_gather, (0, 1), 2),
    "TensorListSetItem": _ListOp(_write, (0, 1, 2)),
    "TensorListPushBack": _ListOp(_push, (0, 1)),
    "TensorListPopBack": _ListOp(_pop, (0,), 1),
    "TensorListResize": _ListOp(_resize, (0, 1)),
    "TensorListStack": _ListOp(_stack, (0,), 1),
    "TensorListConcatV2": _ListOp(_concat, (0, 2), 1),
    "TensorListLength": _ListOp(_length, (0,)),
    "TensorArrayV3": _ListOp(_reserve, (0,)),
    "TensorArrayScatterV3": _ListOp(_scatter, (3, 1, 2)),
    "TensorArraySplitV3": _ListOp(_split, (1, 2, 3)),
    "TensorArrayReadV3": _ListOp(_read, (2, 1)),
    "TensorArrayGatherV3": _ListOp(_gather, (2, 1)),
    "TensorArrayWriteV3": _ListOp(_write, (3, 1, 2)),
    "TensorArrayConcatV3": _ListOp(_concat, (1,)),
    "TensorArraySizeV3": _ListOp(_length, (1,)),
}


def convert_list_op(node: TFNode, inputs: Sequence[object], b: Builder) -> list[ListResult]:
    op = LIST_OPS[node.op]
    declared = _declared(node, None if op.element_shape is None else inputs[op.element_shape])
    grows = any(map(node.attributes.get, ("dynamic_size", "resize_if_index_out_of_bounds")))

    def annotated(item: T) -> T:
        if grows and isinstance(item, AnyList | Collector):
            item = replace(item, grows=True)
        if (
            declared
            and isinstance(item, TensorList)
            and not (item.declared and item.declared.shape)
        ):
            item = replace(item, declared=declared)
        return item

    converted = op.convert(b, *(annotated(inputs[i]) for i in op.inputs))
    results = [
        annotated(item) for item in (converted if isinstance(converted, list) else [converted])
    ]
    return results * 2 if node.op == "TensorArrayV3" else results


def _declared(node: TFNode, shape: object) -> Element | None:
    """What a node says of the elements. The shape of an unknown rank is the scalar -1."""
    dtype = node.attributes.get("element_dtype", node.attributes.get("dtype"))
    sizes = node.attributes.get("element_shape")
    if isinstance(shape, Value) and shape.rank == 1 and shape.shape[0] in range(MAX_RANK):
        sizes = [None if size == -1 else size for size in partial_sizes(shape)]
    return Element(dtype, tuple(sizes)) if isinstance(dtype, DType) and sizes is not None else None
