"""Ops that rearrange, cut, pad or look up elements, and ops on sizes."""

from __future__ import annotations

from collections.abc import Sequence

from irgraph import ops
from irgraph.backends.common.conditions import is_channels_first
from irgraph.backends.common.reshaping import unit_axes
from irgraph.backends.common.sizes import may_be_empty
from irgraph.backends.pytorch.emitter import Emitter
from irgraph.backends.pytorch.layers import torch_layer
from irgraph.backends.pytorch.syntax import as_tuple, call, is_primary, number, torch_dtype
from irgraph.backends.pytorch.table import ANY, emits
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.movement import slice_extent

_PAD_MODES = {"reflect": '"reflect"', "edge": '"replicate"'}


def dropping_axes(value: Value, axes: Sequence[int]) -> tuple[Value, bool]:
    """The value to compute, and whether it still has `axes`: the next op may only drop them."""
    rest = tuple(size for axis, size in enumerate(value.shape) if axis not in axes)
    if value.user_count == 1 and all(value.shape[axis] == 1 for axis in axes):
        (user,) = value.users
        if isinstance(user.op, ops.Reshape) and user.op.shape == rest:
            return user.result, False
    return value, True


@emits(ops.Constant, dtypes=ANY)
def _constant(op: ops.Constant, e: Emitter) -> None:
    """A constant is written where it is used: as a number, a buffer or a layer's weight."""


@emits(ops.Relabel, dtypes=ANY)
def _relabel(op: ops.Relabel, e: Emitter) -> str | None:
    if op.x.producer(ops.Constant):
        return e[op.x]
    e.alias(e.node.result, e[op.x])
    return None


@emits(ops.Reshape, dtypes=ANY)
def _reshape(op: ops.Reshape, e: Emitter) -> str:
    x, source = e[op.x], op.x.shape
    start = len(op.shape) - 1
    if 0 <= start < len(source) - 1 and op.shape == (*source[:start], dims.product(source[start:])):
        return f"{x}.flatten({start or ''})"
    match unit_axes(source, op.shape):
        case ((axis,), ()):
            return f"{x}.squeeze({axis})"
        case ((), (axis,)):
            return f"{x}.unsqueeze({axis})"
        case ((old,), (new,)):
            return f"{x}.movedim({old}, {new})"
    free = [axis for axis, size in enumerate(op.shape) if not isinstance(size, int)]
    inferred = max(free, key=lambda axis: len(str(op.shape[axis])), default=None)
    others = (size for axis, size in enumerate(op.shape) if axis != inferred)
    if may_be_empty(*others):
        inferred = None
    sizes = ["-1" if axis == inferred else e.size(size) for axis, size in enumerate(op.shape)]
    return call(f"{x}.reshape", *sizes or ["()"])


@emits(ops.Transpose, dtypes=ANY)
def _transpose(op: ops.Transpose, e: Emitter) -> str:
    moved = [axis for axis, source in enumerate(op.perm) if axis != source]
    if len(moved) == 2:
        return call(f"{e[op.x]}.transpose", *moved)
    return call(f"{e[op.x]}.permute", *op.perm or ["()"])


@emits(ops.DepthToSpace, ops.SpaceToDepth, when=is_channels_first)
def _blocks(op: ops.DepthToSpace | ops.SpaceToDepth, e: Emitter) -> str:
    return e.helper(op.mnemonic, e[op.x], op.block)


@emits(ops.BroadcastTo)
def _broadcast_to(op: ops.BroadcastTo, e: Emitter) -> str:
    if fill := e.literal(op.x, e.node.result):
        shape, dtype = as_tuple(e.sizes(op.shape)), torch_dtype(op.x.dtype)
        return call("torch.full", shape, fill, dtype=dtype, device=e.device)
    return call(f"{e[op.x]}.expand", *e.sizes(op.shape) or ["()"])


@emits(ops.Tile)
def _tile(op: ops.Tile, e: Emitter) -> str:
    return call(f"{e[op.x]}.repeat", *e.sizes(op.repeats) or ["()"])


@emits(ops.Concat, dtypes=ANY)
def _concat(op: ops.Concat, e: Emitter) -> str:
    return call("torch.cat", f"[{', '.join(e[value] for value in op.values)}]", dim=op.axis)


def _steps_forwards_or_flips(op: ops.Slice) -> bool:
    return all(step > 0 or (*ends, step) == (None, None, -1) for _, *ends, step in op.ranges)


@emits(ops.Slice, when=_steps_forwards_or_flips)
def _slice(op: ops.Slice, e: Emitter) -> None:
    x, forward = e[op.x], [entry for entry in op.ranges if entry[3] > 0]
    if flipped := [axis for axis, *_, step in op.ranges if step < 0]:
        x = call(f"{x}.flip", *flipped)
    result, keep = (e.node.result, True) if flipped else dropping_axes(e.node.result, op.axes)
    index = {}
    for axis, start, stop, step in forward:
        bounds = ["" if end is None else e.size(end) for end in (start, stop)]
        bounds += [str(step)] if step > 1 else []
        colon = ":" if all(is_primary(bound.lstrip("-")) for bound in bounds) else " : "
        index[axis] = colon.join(bounds).strip()
        if not keep:
            first = slice_extent(op.x.shape[axis], start, stop, step)[0]
            from_end = first - op.x.shape[axis]
            is_last = from_end == -1 and first != 0
            index[axis] = e.size(from_end if is_last else first)
    e.bind(result, subscript(x, index))


def subscript(x: str, index: dict[int, str]) -> str:
    """x, indexed on the given axes."""
    entries = [index.get(axis, ":") for axis in range(max(index, default=-1) + 1)]
    return f"{x}[{', '.join(entries)}]" if entries else x


def pad(
    e: Emitter, x: str, pads: Sequence[tuple[Dim, Dim]], mode: str | None = None, value: str = ""
) -> str:
    """x with its last axes padded; `pads` lists them outermost first."""
    widths = [width for pair in reversed(pads) for width in pair]
    return call("F.pad", x, as_tuple(e.sizes(widths)), mode=mode, value=value or None)


def _has_mode(op: ops.Pad) -> bool:
    is_spatial = 3 <= op.x.rank <= 5 and op.pads[:2] == ((0, 0), (0, 0))
    return op.mode == "constant" or (is_spatial and op.mode in _PAD_MODES and op.x.dtype.is_float)


@emits(ops.Pad, when=_has_mode)
def _pad(op: ops.Pad, e: Emitter) -> str:
    if op.mode != "constant":
        return pad(e, e[op.x], op.pads[2:], _PAD_MODES[op.mode])
    first = next((axis for axis, pair in enumerate(op.pads) if pair != (0, 0)), 0)
    return pad(e, e[op.x], op.pads[first:], value=number(op.value, op.x.dtype) if op.value else "")


@emits(ops.Gather)
def _gather(op: ops.Gather, e: Emitter) -> str:
    if (layer := torch_layer(op)) and not e.program.tree.holds_rearranged(layer):
        return call(e.module(layer, *op.x.shape), e[op.indices])
    if position := e.literal(op.indices):
        return subscript(e[op.x], {op.axis: position})
    if op.indices.rank == 0:
        # As an index, a scalar would be read into Python, which stops `torch.export`.
        return f"{e[op.x]}.index_select({op.axis}, {e[op.indices]}[None]).squeeze({op.axis})"
    return subscript(e[op.x], {op.axis: e[op.indices]})


@emits(ops.GatherElements)
def _gather_elements(op: ops.GatherElements, e: Emitter) -> str:
    indices = e[op.indices] + ("" if op.indices.dtype is DType.I64 else ".long()")
    return call(f"{e[op.x]}.gather", op.axis, indices)


@emits(ops.Sizes, dtypes=ANY)
def _sizes(op: ops.Sizes, e: Emitter) -> str:
    elements = ", ".join(e.sizes(op.elements))
    data = f"[{elements}]" if op.shape else elements
    tensor = call("torch.tensor", data, dtype=torch_dtype(op.dtype), device=e.device)
    return call(f"{tensor}.reshape", *op.shape) if len(op.shape) > 1 else tensor


@emits(ops.Range)
def _range(op: ops.Range, e: Emitter) -> str:
    return call("torch.arange", e.size(op.length), device=e.device)


@emits(ops.BindSize)
def _bind_size(op: ops.BindSize, e: Emitter) -> str:
    return call("torch.arange", f"{e[op.length]}.clamp(min=0).item()", device=e.device)
