"""Constants, sizes, and the ops that move or pick elements."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.common.reshaping import copy_and_infer, unit_axes
from irgraph.backends.onnx.emitter import Emitter
from irgraph.backends.onnx.schema import Wire
from irgraph.backends.onnx.table import ANY, NUMBERS, emits, since
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.types import DType
from irgraph.ops.movement import slice_extent

_END = 2**63 - 1
_COMMON = NUMBERS | {DType.I8, DType.U8, DType.U32, DType.U64, DType.BOOL}


@emits(ops.Constant, dtypes=ANY)
def _constant(op: ops.Constant, e: Emitter) -> Wire:
    return e.tensor(op.data, op.weight)


@emits(ops.Sizes, dtypes=ANY)
def _sizes(op: ops.Sizes, e: Emitter) -> Wire:
    sizes = e.sizes.vector(op.elements)
    if len(op.shape) != 1:
        sizes = e.reshape(sizes, (len(op.elements),), op.shape)
    return sizes if op.dtype is DType.I64 else e.cast(sizes, op.dtype)


@emits(ops.Range, ops.BindSize, dtypes=ANY)
def _range(op: ops.Range | ops.BindSize, e: Emitter) -> Wire:
    length = e.sizes.scalar(op.length) if isinstance(op, ops.Range) else e[op.length]
    return e.op("Range", e.integers(0), length, e.integers(1))


@emits(ops.Relabel, dtypes=ANY)
def _relabel(op: ops.Relabel, e: Emitter) -> Wire:
    return e[op.x]


def _needs_no_literal_zero(op: ops.Reshape) -> bool:
    """Before opset 14, a size of 0 means "copy"."""
    if all(dims.bounds(size)[0] > 0 or _is_extent(size) for size in op.shape):
        return True
    return copy_and_infer(op.x.shape, op.shape) is not None or bool(unit_axes(op.x.shape, op.shape))


def _is_extent(size: Dim) -> bool:
    """Whether a size follows from those of the inputs, which a model needs to be large enough."""
    names = dims.symbols(size)
    return bool(names) and not any(name.startswith(dims.MAY_BE_EMPTY) for name in names)


def _is_key_mask(op: ops.Reshape) -> bool:
    return op.x.rank == 2 and op.shape == (op.x.shape[0], 1, 1, op.x.shape[1])


@emits(ops.Reshape, dtypes={DType.BOOL}, when=_is_key_mask)
def _key_mask(op: ops.Reshape, e: Emitter) -> Wire:
    """An axis at a time, which is how ONNX Runtime's transformer optimiser knows a mask."""
    return e.unsqueeze(e.unsqueeze(op.x, 1), 2)


@emits(ops.Reshape, dtypes=ANY, versions=since(14))
@emits(ops.Reshape, dtypes=ANY, when=_needs_no_literal_zero)
def _reshape(op: ops.Reshape, e: Emitter) -> Wire:
    return e.reshape(op.x, op.x.shape, op.shape)


@emits(ops.Transpose, dtypes=ANY)
def _transpose(op: ops.Transpose, e: Emitter) -> Wire:
    return e.op("Transpose", op.x, perm=op.perm) if op.perm else e[op.x]


@emits(ops.BroadcastTo, dtypes=ANY)
def _broadcast_to(op: ops.BroadcastTo, e: Emitter) -> Wire:
    # Expand broadcasts both ways, so a size that x already has need not be computed.
    present = (1,) * (len(op.shape) - op.x.rank) + op.x.shape
    shape = [1 if size == has else size for size, has in zip(op.shape, present, strict=True)]
    return e.op("Expand", op.x, e.sizes.vector(shape))


@emits(ops.Tile, dtypes=ANY)
def _tile(op: ops.Tile, e: Emitter) -> Wire:
    return e.op("Tile", op.x, e.sizes.vector(op.repeats))


@emits(ops.Concat, dtypes=ANY)
def _concat(op: ops.Concat, e: Emitter) -> Wire:
    return e.op("Concat", *op.values, axis=op.axis)


@emits(ops.Slice, dtypes=ANY)
def _slice(op: ops.Slice, e: Emitter) -> Wire:
    if not op.axes:
        return e[op.x]
    bounds = [
        _slice_bounds(op.x.shape[axis], start, stop, step) for axis, start, stop, step in op.ranges
    ]
    starts, stops = (e.sizes.vector(column) for column in zip(*bounds, strict=True))
    steps = None if set(op.steps) == {1} else e.integers(op.steps)
    return e.op("Slice", op.x, starts, stops, e.integers(op.axes), steps)


def _slice_bounds(size: Dim, start: Dim | None, stop: Dim | None, step: int) -> tuple[Dim, Dim]:
    if step > 0:
        return start or 0, _END if stop is None else stop
    if stop is None and start in (None, -1):
        return -1, -_END
    # Going backwards, ONNX clamps bounds that leave the axis otherwise than Python does.
    first, count = slice_extent(size, start, stop, step)
    first = dims.maximum(first, 0)
    return first, dims.minimum(first, size - 1) + count * step - size


@emits(ops.Pad, dtypes=_COMMON, when=lambda op: op.mode != "symmetric")
def _pad(op: ops.Pad, e: Emitter) -> Wire:
    widths = e.sizes.vector([pair[end] for end in (0, 1) for pair in op.pads])
    fill = e.literal(op.value, op.x.dtype) if op.mode == "constant" and op.value else None
    return e.op("Pad", op.x, widths, fill, mode=op.mode)


@emits(ops.Gather, ops.GatherElements, dtypes=ANY)
def _gather(op: ops.Gather | ops.GatherElements, e: Emitter) -> Wire:
    after = op.x.rank - 1 - op.axis
    if not (op.x.dtype is DType.STRING and isinstance(op, ops.Gather) and after):
        return e.op(type(op).__name__, op.x, op.indices, axis=op.axis)
    # Of a slice of strings, ONNX Runtime copies only the first. So the axis is moved to the end.
    others = [axis for axis in range(op.x.rank) if axis != op.axis]
    picked = e.op("Gather", e.op("Transpose", op.x, perm=[*others, op.axis]), op.indices, axis=-1)
    indexed = range(len(others), len(others) + op.indices.rank)
    return e.op("Transpose", picked, perm=[*range(op.axis), *indexed, *range(op.axis, len(others))])


@emits(ops.GatherND, dtypes=ANY)
def _gather_nd(op: ops.GatherND, e: Emitter) -> Wire:
    return e.op("GatherND", op.x, e.cast(op.indices, DType.I64), batch_dims=op.batch_rank)
