"""Functions that cut, repeat, pad or reorder, with bounds that are fixed, free or computed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from types import EllipsisType
from typing import TypeAlias

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.ir import dims
from irgraph.ir.axes import invert, normalize_axis
from irgraph.ir.dims import Dim, FreeSize
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder
from irgraph.transform.sizes import partial_sizes

SizeOf: TypeAlias = Callable[[Value], Dim]
"""How a frontend makes a size of an integer scalar. It may refuse one that depends on data."""

Subscript: TypeAlias = Value | slice | EllipsisType | None
"""What stands between two commas in `x[...]`. The bounds of a slice are int64 scalars or None."""

SLICE_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
_MAX_BOUNDS = 1 << 10


def _entries(b: Builder, vector: Value) -> list[Value]:
    """The elements as int64 scalars: constants and sizes wherever they are known."""
    if not vector.dtype.is_integer:
        raise ModelError(f"bounds and sizes must hold integers, not {vector.dtype}")
    if vector.rank != 1 or not isinstance(vector.shape[0], int) or vector.shape[0] > _MAX_BOUNDS:
        raise ModelError(f"a short list of bounds or sizes is needed, not {vector.type}")
    return [
        b.cast(b.index(vector, 0, index), DType.I64) if size is None else b.sizes(size)
        for index, size in enumerate(partial_sizes(vector))
    ]


def from_the_start(b: Builder, index: Value, size: Dim) -> Value:
    """A position that may count from the end. Unlike a comparison, this folds for free sizes."""
    is_negative = b.minimum(b.maximum(b.emit(ops.Neg(index)), 0), 1)
    return b.add(index, b.mul(is_negative, size))


def subscript(b: Builder, x: Value, key: Sequence[Subscript], size_of: SizeOf) -> Value:
    """`x[key]`. The axes of a tensor of indices take the place of the axis that it indexes."""
    skipped = x.rank - sum(entry is not None and entry is not ... for entry in key)
    if skipped < 0 or sum(entry is ... for entry in key) > 1:
        raise ModelError(f"the subscript does not fit the {x.rank} axes of its input")
    shape: list[Dim] = []
    axis = 0
    for entry in key:
        if entry is None:
            shape.append(1)
        elif isinstance(entry, EllipsisType):
            shape += x.shape[axis : axis + skipped]
            axis += skipped
        elif isinstance(entry, slice):
            x = _cut(b, x, axis, entry, size_of)
            shape.append(x.shape[axis])
            axis += 1
        else:
            x = _picked(b, x, axis, entry)
            shape += entry.shape
            axis += 1
    return b.reshape(x, [*shape, *x.shape[axis:]])


def _picked(b: Builder, x: Value, axis: int, index: Value) -> Value:
    size, fixed = x.shape[axis], ops.constant_scalar(index)
    if fixed is None:
        positions = b.reshape(from_the_start(b, index, size), [index.type.size])
        return b.emit(ops.Gather(x, positions, axis))
    first = int(fixed)
    if dims.always_at_most(size, first if first >= 0 else -first - 1):
        raise ModelError(f"the index {first} is outside an axis of size {size}")
    return b.narrow(x, axis, first, 1) if first >= 0 else b.slice(x, axis, first, first + 1 or None)


def _cut(b: Builder, x: Value, axis: int, cut: slice, size_of: SizeOf) -> Value:
    size, bounds = x.shape[axis], (cut.start, cut.stop)
    if ops.all_constant(*bounds):
        first, last = (bound and size_of(bound) for bound in bounds)
        return b.slice(x, axis, first, last, cut.step)

    def position(bound: Value) -> Dim:
        index = from_the_start(b, bound, size)
        index = b.maximum(b.sub(size - 1, index) if cut.step < 0 else index, 0)
        # A size that comes from data is bound by a range that long, so it has to stay small.
        return size_of(b.minimum(index, size) if ops.known_sizes(index) is None else index)

    first, last = (bound and position(bound) for bound in bounds)
    return b.slice(flip(b, x, [axis] if cut.step < 0 else []), axis, first, last, abs(cut.step))


def strided_key(
    b: Builder, begin: Value, end: Value, steps: Sequence[int], masks: Mapping[str, int]
) -> Iterable[Subscript]:
    """The subscript that a strided slice encodes. Each mask has a bit for each entry."""
    entries = zip(_entries(b, begin), _entries(b, end), steps, strict=True)
    for bit, (start, stop, step) in enumerate(entries):
        marks = {name for name in SLICE_MASKS if masks[name] >> bit & 1}
        if marks & {"ellipsis", "new_axis"}:
            yield ... if "ellipsis" in marks else None
        elif "shrink_axis" in marks:
            yield start
        else:
            yield slice(None if "begin" in marks else start, None if "end" in marks else stop, step)


def block(b: Builder, x: Value, starts: Value, lengths: Value, size_of: SizeOf) -> Value:
    """The cells from `starts` on. The length -1 stands for all the rest."""
    axes = zip(x.shape, _entries(b, starts), _entries(b, lengths), strict=True)
    for axis, (whole, first, length) in enumerate(axes):
        start = size_of(first)
        # A free size is never meant as -1.
        if length.producer(ops.Sizes) is None:
            length = from_the_start(b, length, whole - start + 1)
        x = b.narrow(x, axis, start, size_of(length))
    return x


def update_block(b: Builder, x: Value, update: Value, starts: Value, size_of: SizeOf) -> Value:
    """x with a block replaced. One that would reach past an end is moved inside."""
    pads, axes = {}, zip(x.shape, update.shape, _entries(b, starts), strict=True)
    for axis, (size, length, index) in enumerate(axes):
        start = 0 if size == length else size_of(b.minimum(b.maximum(index, 0), size - length))
        pads[axis] = (start, size - length - start)
    if len(partial := [axis for axis, ends in pads.items() if ends != (0, 0)]) != 1:
        return pad_with(b, update, pads, x)
    (axis,), (before, after) = partial, pads[partial[0]]
    parts = b.narrow(x, axis, 0, before), update, b.narrow(x, axis, x.shape[axis] - after, after)
    return b.concat([part for part in parts if part.shape[axis] != 0], axis)


def pad_with(b: Builder, x: Value, pads: Mapping[int, tuple[Dim, Dim]], fill: Value) -> Value:
    """Pad with a value, which may be computed, or broadcast to the result."""
    number = ops.constant_scalar(fill)
    if number is not None and (x.dtype.is_float or float(number) == number):
        return b.pad(x, pads, value=float(number))
    return b.where(b.less(0, b.pad(b.full(x.shape, 1), pads)), b.pad(x, pads), fill)


def split(b: Builder, x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    """One size may be -1, for whatever the others leave."""
    rest = x.shape[normalize_axis(axis, x.rank)] - sum(size for size in sizes if size != -1)
    return b.split(x, axis, [rest if size == -1 else size for size in sizes])


def reshape(b: Builder, x: Value, shape: Value, size_of: SizeOf) -> Value:
    """One size may be -1, even one that is computed from data."""
    entries = _entries(b, b.reshape(shape, [-1]))
    computed = [entry for entry in entries if ops.known_sizes(entry) is None]
    if not computed:
        return b.reshape(x, [size_of(entry) for entry in entries])
    others = reduce(b.mul, (b.maximum(entry, 1) for entry in entries))
    rest = b.div(x.type.size, others)
    sizes = (b.where(b.less(v, 0), rest, v) if v in computed else v for v in entries)
    return b.reshape(x, [size_of(size) for size in sizes])


def squeeze(b: Builder, x: Value, axes: Sequence[int] | None = None) -> Value:
    """Drop these axes of size 1, or if none is named, every one."""
    if axes:
        if not all(dims.may_equal(x.shape[normalize_axis(axis, x.rank)], 1) for axis in axes):
            raise ModelError(f"the axes {list(axes)} of {x.type} do not all have size 1")
        return b.squeeze(x, axes)
    if any(isinstance(size, FreeSize) and not dims.always_at_most(2, size) for size in x.shape):
        raise UnsupportedError(
            f"it drops every axis of size 1, so its rank depends on the free sizes of {x.type}; "
            "give the input fixed sizes"
        )
    return b.reshape(x, [size for size in x.shape if size != 1])


def tile(b: Builder, x: Value, repeats: Sequence[Dim]) -> Value:
    pairs = list(zip(x.shape, repeats, strict=True))
    if all(1 in pair for pair in pairs):
        return b.broadcast_to(x, [size * count for size, count in pairs])
    return b.emit(ops.Tile(x, tuple(repeats)))


def repeat(b: Builder, x: Value, axis: int, count: Dim) -> Value:
    """Each element several times in a row."""
    spaced = b.expand_dims(x, axis + 1)
    copies = b.broadcast_to(spaced, spaced.type.with_sizes({axis + 1: count}).shape)
    return b.reshape(copies, x.type.with_sizes({axis: x.shape[axis] * count}).shape)


def flip(b: Builder, x: Value, axes: Iterable[int]) -> Value:
    for axis in axes:
        x = b.slice(x, axis, step=-1)
    return x


def roll(b: Builder, x: Value, shift: Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.rank)
    size, fixed = x.shape[axis], ops.constant_scalar(shift)
    if isinstance(size, int) and fixed is not None:
        tail = int(fixed) % max(size, 1)
        return b.concat(b.split(x, axis, [size - tail, tail])[::-1], axis) if tail else x
    sources = b.sub(b.emit(ops.Range(size)), b.cast(shift, DType.I64))
    return b.emit(
        ops.Gather(x, b.binary(ops.Mod, sources, dims.maximum(size, 1, empty=True)), axis)
    )


def reverse_sequence(b: Builder, x: Value, lengths: Value, axis: int, batch_axis: int) -> Value:
    """Reverse the first `lengths[i]` steps of sample i."""
    axes = [normalize_axis(each, x.rank) for each in (batch_axis, axis)]
    perm = (*axes, *(other for other in range(x.rank) if other not in axes))
    steps = b.emit(ops.Range(x.shape[axes[1]]))
    mirrored = b.sub(b.expand_dims(b.sub(b.cast(lengths, DType.I64), 1), 1), steps)
    sources = b.expand_dims(b.where(b.less(mirrored, 0), steps, mirrored), -1)
    return b.transpose(b.emit(ops.GatherND(b.transpose(x, perm), sources, 1)), invert(perm))


def arange(b: Builder, start: Value, limit: Value, delta: Value, size_of: SizeOf) -> Value:
    from_zero, by_one = ops.constant_scalar(start) == 0, ops.constant_scalar(delta) == 1
    count = limit if from_zero else b.sub(limit, start)
    if start.dtype.is_float:
        count = b.cast(b.emit(ops.Ceil(b.div(count, delta))), DType.I64)
    elif not by_one:
        count = b.emit(ops.Neg(b.binary(ops.FloorDiv, b.emit(ops.Neg(count)), delta)))
    steps = b.cast(b.emit(ops.Range(size_of(b.maximum(count, 0)))), start.dtype)
    steps = steps if by_one else b.mul(steps, delta)
    return steps if from_zero else b.add(steps, start)
