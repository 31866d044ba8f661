"""Rules that merge or drop reshapes, transposes and their kin."""

from dataclasses import replace

from irgraph import Rewriter, Value, ops
from irgraph.ir.axes import permute


def merge_transposes(op: ops.Transpose, b: Rewriter) -> Value | None:
    if inner := op.x.producer(ops.Transpose):
        return b.transpose(inner.x, permute(inner.perm, op.perm))
    return op.x if op.perm == tuple(sorted(op.perm)) else None


def transpose_to_reshape(op: ops.Transpose, b: Rewriter) -> Value | None:
    return None if op.moves_data else _reshaped(op.x, b)


def merge_reshapes(op: ops.Reshape, b: Rewriter) -> Value | None:
    inner = op.x.producer(ops.Reshape) or op.x.producer(ops.Relabel)
    if inner is None:
        return op.x if op.shape == op.x.shape else None
    return _reshaped(inner.x, b)


def _reshaped(x: Value, b: Rewriter) -> Value:
    """x in the shape of the value being replaced."""
    result = b.reshape(x, b.result.shape)
    if result.type.agrees_with(b.result.type):
        return result
    # The labels of unit axes cannot be followed through a reshape.
    return b.emit(ops.Relabel(result, b.result.type.axes))


def merge_relabels(op: ops.Relabel, b: Rewriter) -> Value | None:
    if inner := op.x.producer(ops.Relabel):
        return b.emit(replace(op, x=inner.x))
    return op.x if op.axes == op.x.type.axes else None


def merge_pads(op: ops.Pad, b: Rewriter) -> Value | None:
    inner = op.x.sole_producer(ops.Pad)
    if inner is None or not (op.mode == inner.mode == "constant" and op.value == inner.value):
        return None
    pads = tuple((a + c, z + y) for (a, z), (c, y) in zip(op.pads, inner.pads, strict=True))
    return b.emit(replace(inner, pads=pads))


def drop_idle_movement(
    op: ops.Slice | ops.Pad | ops.Tile | ops.BroadcastTo | ops.Reduce, b: Rewriter
) -> Value | None:
    reverses = isinstance(op, ops.Slice) and any(step < 0 for step in op.steps)
    return op.x if b.result.shape == op.x.shape and not reverses else None


def drop_idle_concat(op: ops.Concat, b: Rewriter) -> Value | None:
    filled = [value for value in op.values if value.shape[op.axis] != 0]
    idle = filled and (len(filled) == 1 or len(filled) < len(op.values))
    return b.concat(filled, op.axis) if idle else None


MOVEMENT_RULES = (
    merge_transposes,
    merge_reshapes,
    merge_relabels,
    merge_pads,
    drop_idle_movement,
    drop_idle_concat,
)
