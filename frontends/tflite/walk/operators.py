"""Converting one operator. Its converter sees real numbers, and the levels are handled here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from irgraph.errors import UnsupportedError
from irgraph.frontends.tflite.convert.converters import Converter, Levels
from irgraph.frontends.tflite.convert.operation import Complex, LiteOp
from irgraph.frontends.tflite.model.records import Grid, Operator, TensorInfo
from irgraph.frontends.tflite.walk.rounding import to_levels
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

Item: TypeAlias = Value | Complex | str
"""What a tensor holds. A `str` is the handle of the variable of that name."""

_MOST_BITS = 16
"""Wider integers are indices and sizes, whatever grid they declare, except in a bias."""


def convert(
    operator: Operator, converter: Converter, b: Builder, stored: Sequence[Item | None]
) -> list[Item]:
    grids = _grids(operator, converter)
    inputs = [
        grids[tensor].dequantize(b, item) if tensor in grids and isinstance(item, Value) else item
        for tensor, item in zip(operator.inputs, _signed(converter, b, stored), strict=True)
    ]
    pairs = zip(inputs, operator.inputs, strict=True)
    op = LiteOp(operator, b, {item: tensor.name for item, tensor in pairs if tensor})

    def results(arguments: Sequence[object]) -> list[Any]:
        given = converter.function(op, b, *arguments)
        return [given] if isinstance(given, Value | Complex) else list(given)

    if any(isinstance(item, str) for item in inputs):
        raise UnsupportedError("it cannot take a variable's handle")
    if any(isinstance(item, Complex) for item in inputs) and not converter.complex:
        if not converter.linear:
            raise UnsupportedError("it is not supported on complex data")
        parts = ([x[at] if isinstance(x, Complex) else x for x in inputs] for at in (0, 1))
        rows = zip(operator.outputs, *map(results, parts), strict=True)
        return [Complex(*pair) if isinstance(each.type, str) else pair[0] for each, *pair in rows]
    return [
        to_levels(b, x, tensor, operator, converter, grids)
        if tensor in grids and x.dtype.is_float
        else x
        for tensor, x in zip(operator.written, results(inputs), strict=False)
    ]


def _grids(operator: Operator, converter: Converter) -> dict[TensorInfo | None, Grid]:
    """The grid by which the kernel reads or writes each of its quantised tensors."""
    if converter.levels is Levels.STORED:
        return {}
    grids: dict[TensorInfo | None, Grid] = {}
    for tensor in (*operator.inputs, *operator.outputs):
        if tensor and tensor.grid and (converter.layer or tensor.dtype.bits <= _MOST_BITS):
            grids[tensor] = tensor.grid
    if converter.levels is Levels.SHARED and grids:
        first = next(iter(grids.values()))
        # A grid for each channel moves with its axis.
        return grids if first.axis is not None else dict.fromkeys(grids, first)
    if len(converter.layer) == 3 and converter.layer[2] < len(operator.inputs):
        x, weights, bias = (operator.inputs[position] for position in converter.layer)
        if bias and bias.dtype.is_integer and x in grids and weights in grids:
            scale, axis = grids[x].scale * grids[weights].scale, grids[weights].axis
            grids[bias] = Grid(scale, 0 * grids[weights].zero_point, None if axis is None else 0)
    return grids


def _signed(converter: Converter, b: Builder, stored: Sequence[Item | None]) -> list[Item | None]:
    """The first hybrid models call their int8 weights uint8."""
    data = stored[converter.layer[0]] if converter.layer else None
    is_hybrid = isinstance(data, Value) and data.dtype.is_float
    return [
        b.cast(x, DType.I8) if is_hybrid and isinstance(x, Value) and x.dtype is DType.U8 else x
        for x in stored
    ]
