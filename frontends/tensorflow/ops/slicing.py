"""Slice and StridedSlice, with bounds that are fixed, free or computed from data."""

from __future__ import annotations

from irgraph import ops
from irgraph.errors import ModelError
from irgraph.frontends.common.operands import MAX_LISTED
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder
from irgraph.transform.sizes import partial_sizes

_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")


def _entries(b: Builder, vector: Value) -> list[Value]:
    """The elements as int64 scalars: constants and sizes wherever they are known."""
    if vector.rank != 1 or not isinstance(vector.shape[0], int) or vector.shape[0] > MAX_LISTED:
        raise ModelError(f"a slice needs a short list of bounds, not {vector.type}")
    return [
        b.cast(b.index(vector, 0, index), DType.I64) if size is None else b.sizes(size)
        for index, size in enumerate(partial_sizes(vector))
    ]


def from_the_start(b: Builder, index: Value, size: Dim) -> Value:
    """A position that may count from the end. Unlike a comparison, this folds for free sizes."""
    is_negative = b.minimum(b.maximum(b.emit(ops.Neg(index)), 0), 1)
    return b.add(index, b.mul(is_negative, size))


@tf_op("Slice")
def plain_slice(op: TFOp, b: Builder, x: Value, begin: Value, size: Value) -> Value:
    axes = zip(x.shape, _entries(b, begin), _entries(b, size), strict=True)
    for axis, (whole, first, length) in enumerate(axes):
        start = op.size(first)
        # The length -1 stands for all the rest. A free size is never meant so.
        if length.producer(ops.Sizes) is None:
            length = from_the_start(b, length, whole - start + 1)
        x = b.narrow(x, axis, start, op.size(length))
    return x


@tf_op("StridedSlice")
def strided_slice(
    op: TFOp, b: Builder, x: Value, begin: Value, end: Value, strides: Value
) -> Value:
    masks = {name: op.attribute(f"{name}_mask", 0) for name in _MASKS}
    specs = list(zip(_entries(b, begin), _entries(b, end), op.integers(strides), strict=True))
    flags = [{name for name, mask in masks.items() if mask >> i & 1} for i in range(len(specs))]
    named = sum(not marks & {"ellipsis", "new_axis"} for marks in flags)
    if named > x.rank or sum("ellipsis" in marks for marks in flags) > 1:
        raise ModelError(f"the slice does not fit the {x.rank} axes of its input")
    shape: list[Dim] = []
    axis = 0
    for (start, stop, step), marks in zip(specs, flags, strict=True):
        if "ellipsis" in marks:
            shape += x.shape[axis : axis + x.rank - named]
            axis += x.rank - named
        elif "new_axis" in marks:
            shape.append(1)
        elif "shrink_axis" in marks:
            x = _one_cell(b, x, axis, start)
            axis += 1
        else:
            start_or_none = None if "begin" in marks else start
            x = _cells(op, b, x, axis, start_or_none, None if "end" in marks else stop, step)
            shape.append(x.shape[axis])
            axis += 1
    return b.reshape(x, [*shape, *x.shape[axis:]])


def _one_cell(b: Builder, x: Value, axis: int, index: Value) -> Value:
    size, fixed = x.shape[axis], ops.constant_scalar(index)
    if fixed is None:
        return b.emit(ops.Gather(x, b.reshape(from_the_start(b, index, size), [1]), axis))
    if isinstance(size, int) and not -size <= fixed < size:
        raise ModelError(f"the index {fixed} is outside an axis of size {size}")
    first = int(fixed)
    return b.narrow(x, axis, first, 1) if first >= 0 else b.slice(x, axis, first, first + 1 or None)


def _cells(
    op: TFOp, b: Builder, x: Value, axis: int, start: Value | None, stop: Value | None, step: int
) -> Value:
    size = x.shape[axis]
    if ops.all_constant(start, stop):
        first, last = (None if bound is None else op.integer(bound) for bound in (start, stop))
        return b.slice(x, axis, first, last, step)
    if step < 0:
        x = b.slice(x, axis, step=-1)

    def position(bound: Value | None) -> Dim | None:
        if bound is None:
            return None
        index = from_the_start(b, bound, size)
        index = b.maximum(b.sub(size - 1, index) if step < 0 else index, 0)
        # A size that comes from data is bound by a range that long, so it has to stay small.
        return op.size(b.minimum(index, size) if ops.known_sizes(index) is None else index)

    return b.slice(x, axis, position(start), position(stop), abs(step))


@tf_op("XlaDynamicUpdateSlice")
def update_slice(op: TFOp, b: Builder, x: Value, update: Value, indices: Value) -> Value:
    pads = {}
    for axis, (size, length, index) in enumerate(
        zip(x.shape, update.shape, _entries(b, indices), strict=True)
    ):
        start = 0 if size == length else op.size(b.minimum(b.maximum(index, 0), size - length))
        pads[axis] = (start, size - length - start)
    return b.where(b.less(0, b.pad(b.full(update.shape, 1), pads)), b.pad(update, pads), x)
