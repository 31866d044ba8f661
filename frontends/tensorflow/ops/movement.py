"""Ops that join, cut, pad or reorder tensors."""

from __future__ import annotations

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError
from irgraph.formulas import indexing, movement
from irgraph.frontends.common.operands import MAX_LISTED, read_pairs
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder


@tf_op("Transpose", "ConjugateTranspose")
def transpose(op: TFOp, b: Builder, x: Value, perm: Value) -> Value:
    return b.transpose(x, op.integers(perm))


@tf_op("InvertPermutation")
def invert_permutation(op: TFOp, b: Builder, perm: Value) -> Value:
    return indexing.inverse_permutation(b, perm)


@tf_op("Concat", "ConcatV2")
def concat(op: TFOp, b: Builder, *inputs: Value) -> Value:
    axis, values = (inputs[0], inputs[1:]) if op.type == "Concat" else (inputs[-1], inputs[:-1])
    position = op.axis(axis, values[0].rank)
    return b.concat([x for x in values if x.shape[position] != 0] or values[:1], position)


@tf_op("Pack")
def pack(op: TFOp, b: Builder, *values: Value) -> Value:
    return b.stack(values, op.attribute("axis", 0))


def _output_count(op: TFOp, name: str) -> int:
    count: int = op.attribute(name)
    if not 0 <= count <= MAX_LISTED:
        raise ModelError(f"{name} must be between 0 and {MAX_LISTED}, not {count}")
    return count


@tf_op("Unpack")
def unpack(op: TFOp, b: Builder, x: Value) -> list[Value]:
    axis = op.attribute("axis", 0)
    return [b.squeeze(part, [axis]) for part in b.split(x, axis, [1] * _output_count(op, "num"))]


@tf_op("Split")
def split(op: TFOp, b: Builder, axis: Value, x: Value) -> list[Value]:
    return b.split(x, op.integer(axis), _output_count(op, "num_split"))


@tf_op("SplitV")
def split_unevenly(op: TFOp, b: Builder, x: Value, size_splits: Value, axis: Value) -> list[Value]:
    sizes = op.sizes(size_splits)
    if len(sizes) != _output_count(op, "num_split") or sizes.count(-1) > 1:
        raise ModelError(f"size_splits does not fit: {list(sizes)}")
    return movement.split(b, x, op.integer(axis), sizes)


@tf_op("Slice")
def plain_slice(op: TFOp, b: Builder, x: Value, begin: Value, size: Value) -> Value:
    return movement.block(b, x, begin, size, op.size)


@tf_op("StridedSlice")
def strided_slice(
    op: TFOp, b: Builder, x: Value, begin: Value, end: Value, strides: Value
) -> Value:
    masks = {name: op.attribute(f"{name}_mask", 0) for name in movement.SLICE_MASKS}
    key = movement.strided_key(b, begin, end, op.integers(strides), masks)
    return movement.subscript(b, x, list(key), op.size)


@tf_op("XlaDynamicUpdateSlice")
def update_slice(op: TFOp, b: Builder, x: Value, update: Value, indices: Value) -> Value:
    return movement.update_block(b, x, update, indices, op.size)


@tf_op("Tile")
def tile(op: TFOp, b: Builder, x: Value, multiples: Value) -> Value:
    return movement.tile(b, x, op.sizes(multiples))


@tf_op("Pad", "PadV2")
def pad(op: TFOp, b: Builder, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    widths = dict(enumerate(read_pairs(op, paddings, x.rank)))
    return movement.pad_with(b, x, widths, fill) if fill else b.pad(x, widths)


@tf_op("MirrorPad")
def mirror_pad(op: TFOp, b: Builder, x: Value, paddings: Value) -> Value:
    modes: dict[str, ops.PadMode] = {"REFLECT": "reflect", "SYMMETRIC": "symmetric"}
    return b.pad(x, dict(enumerate(read_pairs(op, paddings, x.rank))), op.choice("mode", modes))


@tf_op("Reverse", "ReverseV2")
def reverse(op: TFOp, b: Builder, x: Value, axes: Value) -> Value:
    flipped = np.flatnonzero(op.constant(axes)) if op.type == "Reverse" else op.integers(axes)
    return movement.flip(b, x, map(int, flipped))


@tf_op("ReverseSequence")
def reverse_sequence(op: TFOp, b: Builder, x: Value, lengths: Value) -> Value:
    axes = op.attribute("seq_dim"), op.attribute("batch_dim", 0)
    return movement.reverse_sequence(b, x, lengths, *axes)


@tf_op("Roll")
def roll(op: TFOp, b: Builder, x: Value, shifts: Value, axes: Value) -> Value:
    for index, axis in enumerate(op.integers(axes)):
        x = movement.roll(b, x, b.index(b.reshape(shifts, [-1]), 0, index), axis)
    return x


@tf_op("SpaceToBatchND", "BatchToSpaceND")
def batch_blocks(op: TFOp, b: Builder, x: Value, block_shape: Value, borders: Value) -> Value:
    kind = ops.SpaceToBatch if op.type.startswith("Space") else ops.BatchToSpace
    blocks = op.integers(block_shape)
    return b.emit(kind(x, blocks, read_pairs(op, borders, len(blocks))))


@tf_op("SpaceToBatch", "BatchToSpace")
def square_batch_blocks(op: TFOp, b: Builder, x: Value, borders: Value) -> Value:
    return batch_blocks(op, b, x, b.sizes([op.attribute("block_size", 0)] * 2), borders)
