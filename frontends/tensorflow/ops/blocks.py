"""Ops that trade blocks of pixels for channels or for batch entries."""

from __future__ import annotations

from irgraph import ops
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.frontends.tensorflow.ops.movement import read_pairs
from irgraph.frontends.tensorflow.ops.windows import read_layout
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder


@tf_op("DepthToSpace", "SpaceToDepth")
def channel_blocks(op: TFOp, b: Builder, x: Value) -> Value:
    kind = ops.DepthToSpace if op.type == "DepthToSpace" else ops.SpaceToDepth
    return b.emit(kind(x, layout=read_layout(op, x), block=op.attribute("block_size")))


@tf_op("SpaceToBatchND", "BatchToSpaceND")
def batch_blocks(op: TFOp, b: Builder, x: Value, block_shape: Value, borders: Value) -> Value:
    return _regroup(op, b, x, op.integers(block_shape), borders)


@tf_op("SpaceToBatch", "BatchToSpace")
def square_batch_blocks(op: TFOp, b: Builder, x: Value, borders: Value) -> Value:
    return _regroup(op, b, x, (op.attribute("block_size"),) * 2, borders)


def _regroup(op: TFOp, b: Builder, x: Value, blocks: tuple[int, ...], borders: Value) -> Value:
    kind = ops.SpaceToBatch if op.type.startswith("Space") else ops.BatchToSpace
    return b.emit(kind(x, blocks, read_pairs(op, borders, len(blocks))))
