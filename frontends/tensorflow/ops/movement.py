"""Ops that join, cut, pad or reorder tensors."""

from __future__ import annotations

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError
from irgraph.frontends.common.operands import MAX_LISTED
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.axes import (
    normalize_axis,
)
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


@tf_op("Transpose", "ConjugateTranspose")
def transpose(op: TFOp, b: Builder, x: Value, perm: Value) -> Value:
    return b.transpose(x, op.integers(perm))


@tf_op("InvertPermutation")
def invert_permutation(op: TFOp, b: Builder, perm: Value) -> Value:
    return b.constant(np.argsort(op.integers(perm)), perm.dtype)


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
    position, sizes = op.axis(axis, x.rank), op.sizes(size_splits)
    if len(sizes) != _output_count(op, "num_split") or sizes.count(-1) > 1:
        raise ModelError(f"size_splits does not fit: {list(sizes)}")
    rest = x.shape[position] - sum(size for size in sizes if size != -1)
    return b.split(x, position, [rest if size == -1 else size for size in sizes])


@tf_op("Tile")
def tile(op: TFOp, b: Builder, x: Value, multiples: Value) -> Value:
    repeats = op.sizes(multiples)
    pairs = list(zip(x.shape, repeats, strict=True))
    if all(1 in pair for pair in pairs):
        return b.broadcast_to(x, [size * count for size, count in pairs])
    return b.emit(ops.Tile(x, repeats))


def read_pairs(op: TFOp, table: Value, count: int) -> tuple[tuple[Dim, Dim], ...]:
    """An input with a (before, after) row for each of `count` axes."""
    if table.shape != (count, 2):
        raise ModelError(f"the borders must have the shape [{count}, 2], not {list(table.shape)}")
    sizes = op.sizes(table)
    return tuple(zip(sizes[::2], sizes[1::2], strict=True))


@tf_op("Pad", "PadV2")
def pad(op: TFOp, b: Builder, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    widths = dict(enumerate(read_pairs(op, paddings, x.rank)))
    number = 0 if fill is None else ops.constant_scalar(fill)
    if number is not None and (x.dtype.is_float or float(number) == number):
        return b.pad(x, widths, value=float(number))
    inside = b.pad(b.full(x.shape, 1), widths)
    return b.where(b.less(0, inside), b.pad(x, widths), fill or 0)


@tf_op("MirrorPad")
def mirror_pad(op: TFOp, b: Builder, x: Value, paddings: Value) -> Value:
    modes: dict[str, ops.PadMode] = {"REFLECT": "reflect", "SYMMETRIC": "symmetric"}
    return b.pad(x, dict(enumerate(read_pairs(op, paddings, x.rank))), op.choice("mode", modes))


@tf_op("Reverse", "ReverseV2")
def reverse(op: TFOp, b: Builder, x: Value, axes: Value) -> Value:
    flipped = np.flatnonzero(op.constant(axes)) if op.type == "Reverse" else op.integers(axes)
    for axis in flipped:
        x = b.slice(x, int(axis), step=-1)
    return x


@tf_op("ReverseSequence")
def reverse_sequence(op: TFOp, b: Builder, x: Value, lengths: Value) -> Value:
    axes = [
        normalize_axis(a, x.rank) for a in (op.attribute("batch_dim", 0), op.attribute("seq_dim"))
    ]
    perm = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    steps = b.emit(ops.Range(x.shape[axes[1]]))
    mirrored = b.sub(b.expand_dims(b.sub(b.cast(lengths, DType.I64), 1), 1), steps)
    sources = b.expand_dims(b.where(b.less(mirrored, 0), steps, mirrored), -1)
    result = b.emit(ops.GatherND(b.transpose(x, perm), sources, batch_rank=1))
    return b.transpose(result, map(perm.index, range(x.rank)))


@tf_op("Roll")
def roll(op: TFOp, b: Builder, x: Value, shifts: Value, axes: Value) -> Value:
    for index, axis in enumerate(op.integers(axes)):
        size = x.shape[normalize_axis(axis, x.rank)]
        shift = b.index(b.reshape(shifts, [-1]), 0, index)
        moved = op.size(b.binary(ops.Mod, shift, size))
        if moved != 0:
            x = b.concat(b.split(x, axis, [size - moved, moved])[::-1], axis)
    return x
