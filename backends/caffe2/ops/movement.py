"""Constants, sizes, and the ops that move elements."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.caffe2.emitter import Emitter, Input
from irgraph.backends.caffe2.net import DATA_TYPES, Blob
from irgraph.backends.caffe2.table import ANY, NUMBERS, emits, emits_matched
from irgraph.backends.common.reshaping import copy_and_infer, unit_axes
from irgraph.backends.common.sizes import fixed_sizes, may_be_empty
from irgraph.ir.axes import channels_first, channels_last, permutation_between
from irgraph.ir.dims import Dim, Shape
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.movement import slice_extent


@emits(ops.Constant, dtypes=ANY)
def _constant(op: ops.Constant, e: Emitter) -> Blob:
    return e.weight(op.data, op.weight or f"{e.label}/constant".lstrip("/"))


@emits(ops.Sizes, dtypes=ANY)
def _sizes(op: ops.Sizes, e: Emitter) -> Blob:
    # The cast is also a copy, so that the emitter's own vector is never renamed or overwritten.
    vector = e.op("Cast", e.sizes.vector(op.elements), to=DATA_TYPES[op.dtype])
    return reshape(e, vector, (len(op.elements),), op.shape)


@emits(ops.Range, dtypes=ANY)
def _range(op: ops.Range, e: Emitter) -> Blob:
    return e.op("Range", e.sizes.vector([op.length]))


@emits(ops.BindSize, dtypes=ANY)
def _bind_size(op: ops.BindSize, e: Emitter) -> Blob:
    return e.op("Range", op.length)


@emits(ops.Relabel, dtypes=ANY)
def _relabel(op: ops.Relabel, e: Emitter) -> Blob:
    return e.blob(op.x)


@emits(ops.Reshape, dtypes=ANY)
def _reshape(op: ops.Reshape, e: Emitter) -> Blob:
    return reshape(e, op.x, op.x.shape, op.shape)


def reshape(e: Emitter, x: Input, source: Shape, target: Shape) -> Blob:
    if source == target:
        return e.blob(x)
    if not target:
        return e.op("Squeeze", x, dims=range(len(source)))
    match unit_axes(source, target):
        case (dropped, ()):
            return e.op("Squeeze", x, dims=dropped)
        case ((), added):
            return e.op("ExpandDims", x, dims=added)
    codes = copy_and_infer(source, target)
    # In an empty tensor, Caffe2 reads both 0 and -1 as a size of 0, which is right for one at most.
    if codes is not None and sum(code < 1 for code in codes) < 2:
        return e.op("Reshape", x, shape=codes)
    return e.op("Reshape", x, e.sizes.vector(target))


@emits(ops.Transpose, dtypes=ANY, when=lambda op: not op.moves_data)
def _transpose_unit_axes(op: ops.Transpose, e: Emitter) -> Blob:
    return reshape(e, op.x, op.x.shape, e.result.shape)


def _layout_operator(op: ops.Transpose) -> str | None:
    """The operator that moves just the channels. It is several times faster than Transpose."""
    if not 3 <= op.x.rank <= 5:
        return None
    first, last = channels_first(op.x.rank), channels_last(op.x.rank)
    to_last, to_first = permutation_between(first, last), permutation_between(last, first)
    return {to_last: "NCHW2NHWC", to_first: "NHWC2NCHW"}.get(op.perm)


@emits_matched(ops.Transpose, _layout_operator)
def _change_layout(op: ops.Transpose, e: Emitter, operator: str) -> Blob:
    return e.op(operator, op.x)


@emits(ops.Transpose, dtypes=NUMBERS)
def _transpose(op: ops.Transpose, e: Emitter) -> Blob:
    return e.op("Transpose", op.x, axes=op.perm)


@emits(ops.BroadcastTo, dtypes=NUMBERS | {DType.BOOL})
def _broadcast_to(op: ops.BroadcastTo, e: Emitter) -> Blob:
    return broadcast(e, op.x, op.shape)


def broadcast(e: Emitter, x: Value, shape: Shape) -> Blob:
    if x.shape == shape:
        return e.blob(x)
    if x.dtype is not DType.F64 and (fill := ops.constant_scalar(x)) is not None:
        return e.full(shape, fill, x.dtype)
    # Expand refuses booleans, and silently makes an empty axis 1 long.
    if x.dtype is DType.BOOL or may_be_empty(*shape):
        return e.op("And" if x.dtype is DType.BOOL else "Mul", x, e.full(shape, 1, x.dtype))
    return e.op("Expand", x, e.sizes.vector(shape))


@emits(ops.Tile, dtypes=ANY)
def _tile(op: ops.Tile, e: Emitter) -> Blob:
    return e.op("NumpyTile", op.x, e.sizes.vector(op.repeats)) if op.repeats else e.blob(op.x)


@emits(ops.Concat, dtypes=ANY)
def _concat(op: ops.Concat, e: Emitter) -> Blob:
    return e.op("Concat", *op.values, axis=op.axis)


@emits(ops.Gather, dtypes=ANY)
def _gather(op: ops.Gather, e: Emitter) -> Blob:
    rows = e.op("Gather", op.x, op.indices, axis=op.axis)
    if op.indices.rank == 1 or not (may_be_empty(*op.x.shape) and may_be_empty(*e.result.shape)):
        return rows
    # From an empty table, Caffe2 gives a tensor of the table's own shape.
    return e.op("Reshape", rows, e.sizes.vector(e.result.shape))


@emits(ops.Slice, dtypes=ANY, when=lambda op: set(op.steps) <= {1})
def _slice(op: ops.Slice, e: Emitter) -> Blob:
    result, rank = e.blob(op.x), op.x.rank
    for axis, start, stop, _ in op.ranges:  # Caffe2 cuts one axis at a time.
        size = op.x.shape[axis]
        first = (start or 0) if op.within else slice_extent(size, start, stop, 1)[0]
        end = first + e.result.shape[axis]
        starts = (0,) * axis + (_bound(first, size),) + (0,) * (rank - axis - 1)
        ends = (-1,) * axis + (_bound(end, size),) + (-1,) * (rank - axis - 1)
        if (fixed := fixed_sizes((*starts, *ends))) is not None:
            result = e.op("Slice", result, starts=fixed[:rank], ends=fixed[rank:])
        else:
            result = e.op("Slice", result, e.sizes.vector(starts), e.sizes.vector(ends))
    return result


def _bound(position: Dim, size: Dim) -> Dim:
    """A position as Slice reads it, where -1 is the end and -2 the cell before it."""
    from_end = position - size - 1
    countable = not isinstance(position, int) and isinstance(from_end, int) and from_end < 0
    return from_end if countable else position


def _image_borders(op: ops.Pad) -> tuple[str, list[int]] | None:
    """The order in which x is an image padded by fixed amounts, and those: top, left, and so on."""
    for order, (rows, columns, channels) in {"NCHW": (2, 3, 1), "NHWC": (1, 2, 3)}.items():
        if op.x.rank == 4 and op.pads[0] == op.pads[channels] == (0, 0):
            widths = fixed_sizes([op.pads[axis][end] for end in (0, 1) for axis in (rows, columns)])
            return None if widths is None or op.mode == "symmetric" else (order, widths)
    return None


@emits_matched(ops.Pad, _image_borders)
def _pad_image(op: ops.Pad, e: Emitter, borders: tuple[str, list[int]]) -> Blob:
    order, pads = borders
    # Caffe2 demands a kernel of any operator whose layer is named like a convolution or a pool.
    fill = float(op.value)
    return e.op("PadImage", op.x, pads=pads, mode=op.mode, value=fill, order=order, kernel=1)
