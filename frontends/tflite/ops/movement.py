"""Operators that read shapes, or that reshape, join, cut, pad or reorder tensors."""

from __future__ import annotations

from irgraph import ops
from irgraph.formulas import movement
from irgraph.frontends.common.operands import read_pairs
from irgraph.frontends.tflite.convert.converters import Levels, converts, moves
from irgraph.frontends.tflite.convert.operation import LiteOp
from irgraph.ir.graph import Value
from irgraph.ir.types import broadcast_shapes
from irgraph.transform.builder import Builder

_MIRRORS: tuple[ops.PadMode, ...] = ("reflect", "symmetric")


@converts("SHAPE", "RANK", levels=Levels.STORED, linear=True)
def shape(op: LiteOp, b: Builder, x: Value) -> Value:
    return b.sizes(x.shape if op.type == "SHAPE" else x.rank, op.result_dtype())


@converts("BROADCAST_ARGS")
def broadcast_args(op: LiteOp, b: Builder, left: Value, right: Value) -> Value:
    return b.sizes(broadcast_shapes(op.sizes(left), op.sizes(right)), left.dtype)


@moves("BROADCAST_TO")
def broadcast_to(op: LiteOp, b: Builder, x: Value, shape: Value) -> Value:
    return b.broadcast_to(x, op.sizes(shape))


@moves("DILATE")
def dilate(op: LiteOp, b: Builder, x: Value, dilations: Value, filler: Value) -> Value:
    for axis, (size, gap) in enumerate(zip(x.shape, op.integers(dilations), strict=True)):
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        gaps = b.broadcast_to(b.reshape(filler, ()), (*before, size, gap - 1, *after))
        spread = b.concat([b.expand_dims(x, axis + 1), gaps], axis + 1)
        x = b.slice(b.reshape(spread, (*before, size * gap, *after)), axis, stop=1 - gap or None)
    return x


@moves("FILL")
def fill(op: LiteOp, b: Builder, shape: Value, value: Value) -> Value:
    return b.broadcast_to(b.reshape(value, ()), op.sizes(shape))


@converts("ZEROS_LIKE", levels=Levels.STORED, linear=True)
def zeros_like(op: LiteOp, b: Builder, x: Value) -> Value:
    return b.full(x.shape, 0, x.dtype)


@converts("RANGE")
def arange(op: LiteOp, b: Builder, start: Value, limit: Value, delta: Value) -> Value:
    return movement.arange(b, start, limit, delta, op.size)


@moves("RESHAPE")
def reshape(op: LiteOp, b: Builder, x: Value, shape: Value | None = None) -> Value:
    if shape and shape.rank == 1 and shape.dtype.is_integer:
        return b.reshape(x, op.sizes(shape))
    # The oldest files write the shape of a scalar as [0].
    return b.reshape(x, () if op.options.new_shape == (0,) else op.options.new_shape)


@moves("EXPAND_DIMS")
def expand_dims(op: LiteOp, b: Builder, x: Value, axis: Value) -> Value:
    return b.expand_dims(x, op.integer(axis))


@moves("SQUEEZE")
def squeeze(op: LiteOp, b: Builder, x: Value) -> Value:
    return movement.squeeze(b, x, op.options.squeeze_dims)


@moves("TRANSPOSE")
def transpose(op: LiteOp, b: Builder, x: Value, perm: Value) -> Value:
    return b.transpose(x, op.integers(perm))


@converts("CONCATENATION", linear=True)
def concatenate(op: LiteOp, b: Builder, *values: Value) -> Value:
    filled = [x for x in values if x.shape[op.options.axis] != 0]
    return op.activated(b.concat(filled or values[:1], op.options.axis))


@moves("PACK")
def pack(op: LiteOp, b: Builder, *values: Value) -> Value:
    return b.stack(values, op.options.axis)


@moves("UNPACK")
def unpack(op: LiteOp, b: Builder, x: Value) -> list[Value]:
    axis = op.options.axis
    return [b.squeeze(part, [axis]) for part in b.split(x, axis, [1] * len(op.operator.outputs))]


@moves("SPLIT")
def split(op: LiteOp, b: Builder, axis: Value, x: Value) -> list[Value]:
    return b.split(x, op.integer(axis), len(op.operator.outputs))


@moves("SPLIT_V")
def split_unevenly(op: LiteOp, b: Builder, x: Value, sizes: Value, axis: Value) -> list[Value]:
    return movement.split(b, x, op.integer(axis), op.sizes(sizes))


@moves("SLICE")
def plain_slice(op: LiteOp, b: Builder, x: Value, begin: Value, size: Value) -> Value:
    return movement.block(b, x, begin, size, op.size)


@moves("STRIDED_SLICE")
def strided_slice(op: LiteOp, b: Builder, x: Value, begin: Value, end: Value, step: Value) -> Value:
    end = b.add(begin, end) if op.options.offset else end
    key = movement.strided_key(b, begin, end, op.integers(step), vars(op.options))
    return movement.subscript(b, x, list(key), op.size)


@moves("DYNAMIC_UPDATE_SLICE")
def update_slice(op: LiteOp, b: Builder, x: Value, update: Value, starts: Value) -> Value:
    return movement.update_block(b, x, update, starts, op.size)


@moves("TILE")
def tile(op: LiteOp, b: Builder, x: Value, multiples: Value) -> Value:
    return movement.tile(b, x, op.sizes(multiples))


@moves("PAD", "PADV2")
def pad(op: LiteOp, b: Builder, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    widths = dict(enumerate(read_pairs(op, paddings, x.rank)))
    return movement.pad_with(b, x, widths, b.reshape(fill, ())) if fill else b.pad(x, widths)


@moves("MIRROR_PAD")
def mirror_pad(op: LiteOp, b: Builder, x: Value, paddings: Value) -> Value:
    return b.pad(x, dict(enumerate(read_pairs(op, paddings, x.rank))), op.choice("mode", _MIRRORS))


@moves("REVERSE_V2")
def reverse(op: LiteOp, b: Builder, x: Value, axes: Value) -> Value:
    return movement.flip(b, x, op.integers(axes))


@moves("REVERSE_SEQUENCE")
def reverse_sequence(op: LiteOp, b: Builder, x: Value, lengths: Value) -> Value:
    return movement.reverse_sequence(b, x, lengths, op.options.seq_dim, op.options.batch_dim)


@moves("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND")
def batch_blocks(op: LiteOp, b: Builder, x: Value, block_shape: Value, borders: Value) -> Value:
    kind = ops.SpaceToBatch if op.type.startswith("SPACE") else ops.BatchToSpace
    blocks = op.integers(block_shape)
    return b.emit(kind(x, blocks, read_pairs(op, borders, len(blocks))))


@moves("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def channel_blocks(op: LiteOp, b: Builder, x: Value) -> Value:
    kind = ops.DepthToSpace if op.type.startswith("DEPTH") else ops.SpaceToDepth
    return b.emit(kind(x, layout="NHWC", block=op.options.block_size))
