"""Constants, sizes, and the ops that move or pick elements."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.common.reshaping import copy_and_infer, unit_axes
from irgraph.backends.onnx.schema import Wire
from irgraph.backends.onnx.table import ANY, NUMBERS, spells
from irgraph.backends.onnx.writer import Writer
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.types import DType
from irgraph.ops.movement import slice_extent

_END = 2**63 - 1
_COMMON = NUMBERS | {DType.I8, DType.U8, DType.U32, DType.U64, DType.BOOL}


@spells(ops.Constant, dtypes=ANY)
def _constant(op: ops.Constant, w: Writer) -> Wire:
    return w.tensor(op.data, op.weight)


@spells(ops.Sizes, dtypes=ANY)
def _sizes(op: ops.Sizes, w: Writer) -> Wire:
    sizes = w.sizes.vector(op.elements)
    if len(op.shape) != 1:
        sizes = w.reshape(sizes, (len(op.elements),), op.shape)
    return sizes if op.dtype is DType.I64 else w.cast(sizes, op.dtype)


@spells(ops.Range, ops.BindSize, dtypes=ANY)
def _range(op: ops.Range | ops.BindSize, w: Writer) -> Wire:
    length = w.sizes.scalar(op.length) if isinstance(op, ops.Range) else w[op.length]
    return w.node("Range", w.integers(0), length, w.integers(1))


@spells(ops.Relabel, dtypes=ANY)
def _relabel(op: ops.Relabel, w: Writer) -> Wire:
    return w[op.x]


def _needs_literal_zero(op: ops.Reshape, opset: int) -> str | None:
    if opset >= 14 or all(dims.bounds(size)[0] > 0 or _is_extent(size) for size in op.shape):
        return None
    if copy_and_infer(op.x.shape, op.shape) is not None or unit_axes(op.x.shape, op.shape):
        return None
    return "reshaping a tensor that may be empty needs opset 14 or later"


def _is_extent(size: Dim) -> bool:
    """Whether a size follows from those of the inputs, which a model needs to be large enough."""
    names = dims.symbols(size)
    return bool(names) and not any(name.startswith(dims.DATA_DEPENDENT) for name in names)


@spells(ops.Reshape, dtypes=ANY, unless=_needs_literal_zero)
def _reshape(op: ops.Reshape, w: Writer) -> Wire:
    return w.reshape(op.x, op.x.shape, op.shape)


@spells(ops.Transpose, dtypes=ANY)
def _transpose(op: ops.Transpose, w: Writer) -> Wire:
    return w.node("Transpose", op.x, perm=op.perm) if op.perm else w[op.x]


@spells(ops.BroadcastTo, dtypes=ANY)
def _broadcast_to(op: ops.BroadcastTo, w: Writer) -> Wire:
    # Expand broadcasts both ways, so a size that x already has need not be computed.
    present = (1,) * (len(op.shape) - op.x.rank) + op.x.shape
    shape = [1 if size == has else size for size, has in zip(op.shape, present, strict=True)]
    return w.node("Expand", op.x, w.sizes.vector(shape))


@spells(ops.Tile, dtypes=ANY)
def _tile(op: ops.Tile, w: Writer) -> Wire:
    return w.node("Tile", op.x, w.sizes.vector(op.repeats))


@spells(ops.Concat, dtypes=ANY)
def _concat(op: ops.Concat, w: Writer) -> Wire:
    return w.node("Concat", *op.values, axis=op.axis)


@spells(ops.Slice, dtypes=ANY)
def _slice(op: ops.Slice, w: Writer) -> Wire:
    if not op.axes:
        return w[op.x]
    bounds = [
        _slice_bounds(op.x.shape[axis], start, stop, step) for axis, start, stop, step in op.ranges
    ]
    starts, stops = (w.sizes.vector(column) for column in zip(*bounds, strict=True))
    steps = None if set(op.steps) == {1} else w.integers(op.steps)
    return w.node("Slice", op.x, starts, stops, w.integers(op.axes), steps)


def _slice_bounds(size: Dim, start: Dim | None, stop: Dim | None, step: int) -> tuple[Dim, Dim]:
    if step > 0:
        return start or 0, _END if stop is None else stop
    if stop is None and start in (None, -1):
        return -1, -_END
    # Going backwards, ONNX clamps bounds that leave the axis otherwise than Python does.
    first, count = slice_extent(size, start, stop, step)
    first = dims.maximum(first, 0)
    return first, dims.minimum(first, size - 1) + count * step - size


def _is_symmetric(op: ops.Pad, opset: int) -> str | None:
    return "ONNX has no symmetric padding" if op.mode == "symmetric" else None


@spells(ops.Pad, dtypes=_COMMON, unless=_is_symmetric)
def _pad(op: ops.Pad, w: Writer) -> Wire:
    widths = w.sizes.vector([pair[end] for end in (0, 1) for pair in op.pads])
    fill = w.literal(op.value, op.x.dtype) if op.mode == "constant" and op.value else None
    return w.node("Pad", op.x, widths, fill, mode=op.mode)


@spells(ops.Gather, ops.GatherElements, dtypes=ANY)
def _gather(op: ops.Gather | ops.GatherElements, w: Writer) -> Wire:
    return w.node(type(op).__name__, op.x, op.indices, axis=op.axis)


@spells(ops.GatherND, dtypes=ANY)
def _gather_nd(op: ops.GatherND, w: Writer) -> Wire:
    return w.node("GatherND", op.x, w.cast(op.indices, DType.I64), batch_dims=op.batch_rank)


@spells(ops.Scan, dtypes=ANY)
def _scan(op: ops.Scan, w: Writer) -> list[Wire]:
    stacked = len(op.body.outputs) - len(op.states)
    counts = {"scan_input_directions": len(op.sequences), "scan_output_directions": stacked}
    return w.nodes(
        "Scan",
        len(op.body.outputs),
        *op.states,
        *op.sequences,
        body=w.loop_body(op.body, op.captures),
        num_scan_inputs=len(op.sequences),
        **{name: [1] * count for name, count in counts.items() if count and op.reverse},
    )
