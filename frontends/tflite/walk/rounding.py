"""How the reference kernels round an 8-bit result. A deep network shows the least difference."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from irgraph import ops
from irgraph.frontends.tflite.convert.converters import Converter
from irgraph.frontends.tflite.model.records import Grid, Operator, TensorInfo
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_ROUNDING_TWICE = ("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "MUL", "TRANSPOSE_CONV")


def to_levels(
    b: Builder,
    x: Value,
    tensor: TensorInfo,
    operator: Operator,
    converter: Converter,
    grids: Mapping[TensorInfo | None, Grid],
) -> Value:
    grid = grids[tensor]
    scale, zero = grid.constants(b, tensor.dtype)
    is_plain = tensor.dtype.bits == 8 and grid.axis is None
    if is_plain and operator.type == "AVERAGE_POOL_2D":
        return b.emit(ops.QuantizeMean(x, scale, zero))
    if is_plain and operator.type in _ROUNDING_TWICE:
        data, weights = (grids.get(operator.inputs[at]) for at in converter.layer[:2] or (0, 1))
        if data and weights and data.axis is None and _is_by_column(weights, converter):
            # The sum is multiplied by a fraction of at least a half, and rounded. Then it is
            # divided by a power of two and rounded again, with ties away from zero.
            product = data.scale.astype(np.float64) * weights.scale
            fraction, exponent = np.frexp(product / grid.scale)
            leaning = np.where(exponent < 0, 0.5 / fraction, 0)
            unit, lean = (b.constant(each, DType.F32) for each in (product, leaning))
            return b.emit(ops.Requantize(x, scale, zero, unit=unit, lean=lean))
    return grid.quantize(b, x, tensor.dtype)


def _is_by_column(weights: Grid, converter: Converter) -> bool:
    """Whether each column of the result has one scale of the weights, and that is not 0."""
    return bool(weights.scale.all() and (weights.axis is None or converter.layer))
