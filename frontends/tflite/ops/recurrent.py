"""The fused recurrent layers. Each keeps its states in variable inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.tflite.convert.converters import converts
from irgraph.frontends.tflite.convert.operation import LiteOp, clipped
from irgraph.frontends.tflite.model.records import Grid, TensorInfo
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.normalization import standardize
from irgraph.ops.recurrent import RECURRENT_ACTIVATIONS, recur
from irgraph.transform.builder import Builder

_NAMED_ACTIVATIONS = {0: "linear", 1: "relu", 4: "tanh"}
_NORM_EPSILON = 1e-8
_GATE_SUMS = Grid(np.array(2**-12), np.array(0), None)
"""An integer LSTM holds the sums of its gates as int16, with three bits before the point."""


def _activate(op: LiteOp, b: Builder, x: Value) -> Value:
    if name := _NAMED_ACTIVATIONS.get(op.options.activation):
        return RECURRENT_ACTIVATIONS[name](b, x)
    return clipped(b, x, *op.choice("activation", [(0, 0), (0, 0), (-1, 1), (0, 6)]))


def _joined(b: Builder, parts: Sequence[Value | None]) -> Value:
    """The matrices or biases of several gates, side by side."""
    return b.concat([b.move_axis(part, 0, -1) for part in parts if part], -1)


def _product(op: LiteOp, b: Builder, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    return b.emit(ops.Dense(op.factor(b, x), kernel, bias))


def _regridded(b: Builder, x: Value, written: TensorInfo | None, read: TensorInfo | None) -> Value:
    """x, rounded to the levels of one tensor, and read back as those of another."""
    if not (written and written.grid and read and read.grid):
        return x
    return read.grid.dequantize(b, written.grid.quantize(b, x, read.dtype))


def _rnn(
    op: LiteOp, b: Builder, x: Value, weights: Sequence[Any], reverse: bool = False
) -> Sequence[Value]:
    """Over NTC data, from the two matrices, the bias and the state."""
    (kernel, recurrent), (bias, h) = (b.move_axis(w, 0, -1) for w in weights[:2]), weights[2:]
    h = b.reshape(h, [x.shape[0], recurrent.shape[0]])
    if (name := _NAMED_ACTIVATIONS.get(op.options.activation)) and not op.is_hybrid:
        return b.emit_all(ops.RNN(x, kernel, recurrent, bias, h, reverse=reverse, activation=name))

    def cell(b: Builder, projected: Value, states: Sequence[Value]) -> list[Value]:
        return [_activate(op, b, b.add(projected, _product(op, b, states[0], recurrent)))]

    return recur(b, cell, _product(op, b, x, kernel, bias), [h], reverse=reverse)


def _lstm(
    op: LiteOp, b: Builder, x: Value, weights: Sequence[Any], reverse: bool = False
) -> Sequence[Value]:
    """Over NTC data, from the inputs that follow x. The gates are in the order i, f, c, o."""
    kernel, recurrent, bias = (_joined(b, weights[start : start + 4]) for start in (0, 4, 11))
    peepholes = dict(zip("ifo", weights[8:11], strict=True))
    projection, projection_bias, *states = weights[15:19]
    states = [b.reshape(state, [x.shape[0], -1]) for state in states]
    gates = "ifco" if weights[0] else "fco"  # Without i, the input gate is 1 - f.
    gains = {gate: gain for gate, gain in zip("ifco", weights[19:], strict=False) if gain}
    biases = dict(zip("ifco", weights[11:15], strict=True))
    cell_clip, projection_clip = op.options.cell_clip, op.options.proj_clip
    name = _NAMED_ACTIVATIONS.get(op.options.activation)
    extras = cell_clip, projection, gains, op.is_hybrid, op.is_integer, *peepholes.values()
    if name and "i" in gates and not any(extras):
        h, c = states
        plain = ops.LSTM(x, kernel, recurrent, bias, h, None, reverse, name, initial_c=c)
        return b.emit_all(plain)
    hidden = h_tensor = c_tensor = None
    if op.is_integer:
        hidden, (h_tensor, c_tensor) = op.operator.intermediates[4], op.operator.inputs[18:20]

    def held(b: Builder, x: Value) -> Value:
        return _GATE_SUMS.dequantize(b, _GATE_SUMS.quantize(b, x, DType.I16)) if hidden else x

    def cell(b: Builder, projected: Value, states: Sequence[Value]) -> list[Value]:
        h, c = states
        sums = b.split(held(b, b.add(projected, _product(op, b, h, recurrent))), -1, len(gates))

        def gate(name: str, c: Value) -> Value:
            total = sums[gates.index(name)]
            if peephole := peepholes.get(name):
                total = b.add(total, b.mul(c, peephole))
            if gains:
                normal = standardize(b, total, [1], _NORM_EPSILON)
                total = b.add(b.mul(normal, gains[name]), biases[name])
            return _activate(op, b, total) if name == "c" else b.emit(ops.Sigmoid(total))

        forget = gate("f", c)
        admit = gate("i", c) if "i" in gates else b.sub(1, forget)
        c = _within(b, b.add(b.mul(forget, c), b.mul(admit, gate("c", c))), cell_clip)
        c = _regridded(b, c, c_tensor, c_tensor)
        h = b.mul(gate("o", c), _activate(op, b, c))
        h = _regridded(b, h, hidden, hidden if projection else h_tensor)
        if projection:
            h = _product(op, b, h, b.move_axis(projection, 0, 1), projection_bias)
            h = _regridded(b, _within(b, h, projection_clip), h_tensor, h_tensor)
        return [h, c]

    projected = held(b, _product(op, b, x, kernel, None if gains else bias))
    history, *states = recur(b, cell, projected, states, reverse=reverse)
    return [_regridded(b, history, h_tensor, op.operator.outputs[0]), *states]


def _within(b: Builder, x: Value, limit: float) -> Value:
    return clipped(b, x, -limit, limit) if limit > 0 else x


def _check(op: LiteOp, states: Sequence[int], auxiliary: Sequence[Value | None] = ()) -> None:
    tensors, options = op.operator.inputs, vars(op.options)
    if options.get("kernel_type") or options.get("diagonal") or any(auxiliary):
        raise UnsupportedError(
            "a basic kernel, diagonal weights or auxiliary inputs are not supported"
        )
    if op.is_integer and not _has_integer_kernel(op):
        raise UnsupportedError(
            "with integer activations, only an SVDF is supported, or a one-way LSTM with int8 "
            "data, an int16 cell state and tanh, and without peepholes, layer norm or proj_clip"
        )
    if [at for at, tensor in enumerate(tensors) if tensor and tensor.is_variable] != list(states):
        raise UnsupportedError(f"its variable tensors must be the inputs {list(states)}")


def _has_integer_kernel(op: LiteOp) -> bool:
    if op.type not in ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"):
        return op.type == "SVDF"
    tensors, inner = op.operator.inputs, op.operator.intermediates
    ends = (tensors[0], *tensors[18:20], op.operator.outputs[0])
    types = [each and each.grid and each.type for each in ends]
    extras = op.options.proj_clip, *tensors[9:12], *tensors[20:]
    is_plain = not any(extras) and _NAMED_ACTIVATIONS.get(op.options.activation) == "tanh"
    has_hidden = len(inner) == 5 and inner[4].grid is not None
    return is_plain and has_hidden and types == [DType.I8, DType.I8, DType.I16, DType.I8]


def _batch_first(op: LiteOp, b: Builder, x: Value) -> Value:
    """From the layer's order to NTC, or back."""
    return b.move_axis(x, 0, 1) if op.options.time_major else x


@converts("LSTM", "RNN", layer=(0,))
def one_step(op: LiteOp, b: Builder, x: Value, *weights: Value | None) -> list[Value]:
    layer, places = (_lstm, [18, 19]) if op.type == "LSTM" else (_rnn, [4])
    _check(op, places)
    history, *states = layer(op, b, b.expand_dims(x, 1), weights)
    return [b.squeeze(history, [1]) if op.is_integer else states[0], *states]


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN", layer=(0,))
def one_way(op: LiteOp, b: Builder, x: Value, *weights: Value | None) -> list[Value]:
    layer, places = (_lstm, [18, 19]) if op.type.endswith("LSTM") else (_rnn, [4])
    _check(op, places)
    history, *states = layer(op, b, _batch_first(op, b, x), weights)
    return [_batch_first(op, b, history), *states]


@converts("BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN", layer=(0,))
def both_ways(op: LiteOp, b: Builder, x: Value, *rest: Value | None) -> list[Value]:
    if op.type.endswith("LSTM"):
        _check(op, range(35, 39), rest[38:])
        layer, sides = _lstm, (rest[:17] + rest[34:36], rest[17:34] + rest[36:38])
    else:
        _check(op, [4, 8], rest[8:])
        layer, sides = _rnn, (rest[:4], rest[4:8])
    x = _batch_first(op, b, x)
    forward, backward = layer(op, b, x, sides[0]), layer(op, b, x, sides[1], True)
    histories = [_batch_first(op, b, results[0]) for results in (forward, backward)]
    outputs = [b.concat(histories, -1)] if op.options.merge_outputs else histories
    return [*outputs, *forward[1:], *backward[1:]]


@converts("SVDF", layer=(0,))
def svdf(
    op: LiteOp,
    b: Builder,
    x: Value,
    features: Value,
    times: Value,
    bias: Value | None,
    state: Value,
) -> list[Value]:
    """Each filter remembers its last few features, and weighs them by their age."""
    _check(op, [4])
    batch, (filters, length) = x.shape[0], times.shape
    older = b.slice(b.reshape(state, [batch, filters, length]), 2, 1)
    newest = b.expand_dims(_product(op, b, x, b.move_axis(features, 0, 1)), 2)
    stored = op.operator.inputs[4]
    memory = b.concat([older, _regridded(b, newest, stored, stored)], 2)
    by_unit = b.reshape(b.mul(memory, times), [batch, -1, op.options.rank * length])
    y = b.reduce(ops.ReduceSum, by_unit, [2])
    y = b.add(y, bias) if bias else y
    return [y if op.is_integer else _activate(op, b, y), memory]  # Only its grid clips an integer.
