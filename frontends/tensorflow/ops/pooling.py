"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence

from irgraph import ops
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.frontends.tensorflow.ops.windows import (
    read_layout,
    read_padding,
    read_spatial,
    spatial_entries,
    window_cells,
)
from irgraph.ir import dims
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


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


@tf_op("MaxPoolWithArgmax")
def pool_with_positions(op: TFOp, b: Builder, x: Value) -> list[Value]:
    kernel = read_spatial(op, "ksize", "NHWC")
    counted = x.shape if op.attribute("include_batch_in_index", False) else (1, *x.shape[1:])
    numbers = b.reshape(b.emit(ops.Range(dims.product(counted))), counted)
    cells = b.stack(list(window_cells(op, b, x, kernel, -math.inf)), -1)
    places = b.stack(list(window_cells(op, b, numbers, kernel, 0)), -1)
    winners = b.emit(ops.ArgMax(cells, 4))
    positions = b.emit(ops.GatherElements(b.broadcast_to(places, cells.shape), winners, 4))
    return [pool(op, b, x), b.cast(b.squeeze(positions, [4]), op.attribute("Targmax", DType.I64))]
