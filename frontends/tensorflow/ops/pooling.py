"""Pooling."""

from __future__ import annotations

from collections.abc import Sequence

from irgraph import ops
from irgraph.frontends.tensorflow.converters import tf_op
from irgraph.frontends.tensorflow.operation import TFOp
from irgraph.frontends.tensorflow.ops.windows import read_layout, read_padding, spatial_entries
from irgraph.ir.builder import Builder
from irgraph.ir.graph import Value


def _pool(op: TFOp, b: Builder, x: Value, ksize: Sequence[int], strides: Sequence[int]) -> Value:
    kind = ops.AveragePool if op.type.startswith("Avg") else ops.MaxPool
    layout = read_layout(op, x)
    return b.emit(
        kind(
            x,
            layout=layout,
            kernel=spatial_entries("ksize", ksize, layout),
            strides=spatial_entries("strides", strides, layout),
            pads=read_padding(op, layout),
        )
    )


@tf_op("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(op: TFOp, b: Builder, x: Value) -> Value:
    return _pool(op, b, x, op.attribute("ksize"), op.attribute("strides"))


@tf_op("MaxPoolV2")
def pool_by_inputs(op: TFOp, b: Builder, x: Value, ksize: Value, strides: Value) -> Value:
    return _pool(op, b, x, op.integers(ksize), op.integers(strides))
