"""The cells of recurrent layers: their weights, and how each runs along a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas.windows import Sweep, convolve
from irgraph.frontends.keras.convert.activations import Activation
from irgraph.frontends.keras.convert.converters import Layer
from irgraph.frontends.keras.convert.training import dropped_out, lose
from irgraph.frontends.keras.layers.common import optional_bias
from irgraph.frontends.keras.layers.convolution import sweep_of
from irgraph.ir.dims import Shape
from irgraph.ir.graph import Value
from irgraph.ir.types import TensorType
from irgraph.ops.recurrent import RECURRENT_ACTIVATIONS, gru_step, lstm_step, recur
from irgraph.transform.builder import Builder

Run: TypeAlias = Callable[[Sequence[Value | None], Value | None, bool], tuple[Value, ...]]
"""From (initial states, mask, reverse) to the results of an `ops.Recurrent`."""

_OPS: dict[str, type[ops.Recurrent]] = {"LSTM": ops.LSTM, "GRU": ops.GRU, "SimpleRNN": ops.RNN}
_OP_ACTIVATIONS = {"keras2_hard_sigmoid": "hard_sigmoid_0.2", "leaky_relu": "leaky_relu_0.2"}
_WITHOUT_EFFECT = (
    *("implementation", "use_cudnn", "enable_caching_device"),
    *("unit_forget_bias", "input_dim", "input_length"),
)


@dataclass(frozen=True)
class Cell:
    """A cell with its input sequence, ready to run from any states."""

    roles: tuple[str, ...]
    """The names of its states, which all have one type."""
    state: TensorType
    run: Run


def cell_layers(layer: Layer) -> list[Layer]:
    """The layers that hold the options and weights of the cells, from the first to the last."""
    if layer.kind == "RNN":
        return cell_layers(layer.inner("cell"))
    if layer.kind == "StackedRNNCells":
        return [cell for inner in layer.inner_list("cells") for cell in cell_layers(inner)]
    if layer.spec.is_custom or _family(layer) not in (*_OPS, "ConvLSTM"):
        raise UnsupportedError(
            f"{layer.kind} is not one of Keras's recurrent layers or cells; "
            "supply its class, or a converter for the whole layer by its name"
        )
    return [layer]


def _family(layer: Layer) -> str:
    return layer.kind.removeprefix("CuDNN").removesuffix("Cell").rstrip("123D")


def require_no_dropout(layer: Layer, *rates: str) -> None:
    """Dropout does nothing, unless the model pins the call to training."""
    layer.config.ignore(*rates)
    if layer.training and any(map(layer.config.get, rates)):
        raise UnsupportedError("it is called with training=True, so its dropout is random")


def read_cell(layer: Layer, x: Value) -> Cell:
    layer.config.ignore(*_WITHOUT_EFFECT)
    require_no_dropout(layer, "dropout", "recurrent_dropout")
    x = _with_dropout(layer, x)
    if _family(layer) == "ConvLSTM":
        return _convolutional(layer, x)
    if x.rank != 3:
        raise ModelError(f"it takes a batch of sequences of vectors, not {x.type}")
    b, units = layer.b, layer.config["units"]
    kind = _OPS[_family(layer)]
    width = kind.gate_count * units
    kernel = layer.weight("kernel", (x.shape[2], width))
    recurrent = layer.weight("recurrent_kernel", (units, width))
    op = kind(b.cast(x, kernel.dtype), kernel, recurrent)
    op = _with_cudnn_weights(layer, op) if "CuDNN" in layer.kind else _with_biases(layer, op)
    activation = layer.activation("activation", "tanh")
    gate = activation if kind is ops.RNN else layer.activation("recurrent_activation", "sigmoid")
    state = TensorType(kernel.dtype, (x.shape[0], units))

    def run(states: Sequence[Value | None], mask: Value | None, back: bool) -> tuple[Value, ...]:
        names = [_OP_ACTIVATIONS.get(each.name, each.name) for each in (gate, activation)]
        if not RECURRENT_ACTIVATIONS.keys() >= set(names):
            projected = b.emit(ops.Dense(op.x, op.weight, op.bias))
            step = _step(op, gate, activation)
            return recur(b, step, projected, _or_zeros(b, states, state), mask, back)
        whole = replace(op, initial_h=states[0], mask=mask, reverse=back, activation=names[1])
        if isinstance(whole, ops.LSTM):
            whole = replace(whole, initial_c=states[1], gate_activation=names[0])
        elif isinstance(whole, ops.GRU):
            whole = replace(whole, gate_activation=names[0])
        return b.emit_all(whole)

    return Cell(("h", "c") if kind is ops.LSTM else ("h",), state, run)


def _with_dropout(layer: Layer, x: Value) -> Value:
    """One mask serves all the steps of a sequence. Masks for single gates cannot be kept."""
    rate, recurrent_rate = layer.config.get("dropout"), layer.config.get("recurrent_dropout")
    if recurrent_rate:
        lose(layer, "recurrent_dropout")
    by_gate = layer.spec.config.get("implementation") != 2 or bool(recurrent_rate)
    family = _family(layer)
    if rate and (family == "ConvLSTM" or (layer.version < 3 and by_gate and family != "SimpleRNN")):
        lose(layer, "dropout with a mask for each gate")
        return x
    return dropped_out(layer.b, x, rate, (1,))


def _with_biases(layer: Layer, op: ops.Recurrent) -> ops.Recurrent:
    width = op.weight.shape[1]
    assert isinstance(width, int)
    if not (isinstance(op, ops.GRU) and layer.config.get("reset_after", False)):
        return replace(op, bias=optional_bias(layer, width))
    both = optional_bias(layer, 2, width)
    first, second = (both and layer.b.index(both, 0, row) for row in (0, 1))
    return replace(op, bias=first, recurrent_bias=second, reset_after=True)


def _with_cudnn_weights(layer: Layer, op: ops.Recurrent) -> ops.Recurrent:
    """cuDNN reads each gate's block of a kernel as its transpose, and has two sets of biases."""
    b = layer.b

    def unpacked(kernel: Value) -> Value:
        blocks = b.split(kernel, 1, op.gate_count)
        return b.concat([b.transpose(b.reshape(w, w.shape[::-1]), (1, 0)) for w in blocks], 1)

    first, second = b.split(layer.weight("bias", [2 * op.weight.shape[1]]), 0, 2)
    op = replace(op, weight=unpacked(op.weight), recurrent_weight=unpacked(op.recurrent_weight))
    if isinstance(op, ops.GRU):
        return replace(op, bias=first, recurrent_bias=second, reset_after=True)
    return replace(op, bias=b.add(first, second))


def _step(
    op: ops.Recurrent, gate: Activation, activation: Activation
) -> Callable[[Builder, Value, Sequence[Value]], Sequence[Value]]:
    """One step of the op's cell, with activations that the op cannot name."""

    def each_gate(b: Builder, both: Value) -> Value:
        # A function such as softmax must not see the other gate.
        return b.concat([gate(b, one) for one in b.split(both, 1, 2)], 1)

    def step(b: Builder, projected: Value, states: Sequence[Value]) -> Sequence[Value]:
        if isinstance(op, ops.GRU):
            weights = op.recurrent_weight, op.recurrent_bias, op.reset_after
            return [gru_step(b, projected, states[0], *weights, each_gate, activation)]
        gates = b.add(projected, b.emit(ops.Dense(states[0], op.recurrent_weight)))
        if isinstance(op, ops.LSTM):
            return lstm_step(b, gates, states[1], gate, activation)
        return [activation(b, gates)]

    return step


def _or_zeros(b: Builder, states: Sequence[Value | None], type: TensorType) -> list[Value]:
    return [state or b.full(type.shape, 0, type.dtype) for state in states]


def _convolutional(layer: Layer, x: Value) -> Cell:
    """The input's share of the gates is one convolution over all steps, outside the loop."""
    b, filters = layer.b, layer.config["filters"]
    leading: Shape = x.shape[:2]
    frames = b.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))
    sweep = sweep_of(layer, frames, "same")
    channels, sizes = sweep.layout.index("C"), layer.config.ints("kernel_size", frames.rank - 2)
    kernel = layer.weight("kernel", (*sizes, frames.shape[channels], 4 * filters))
    recurrent = layer.weight("recurrent_kernel", (*sizes, filters, 4 * filters))
    bias = optional_bias(layer, 4 * filters)
    projected = convolve(b, b.cast(frames, kernel.dtype), kernel, sweep, bias)
    state = projected.type.with_sizes({0: x.shape[0], channels: filters})
    activation = layer.activation("activation", "tanh")
    gate = layer.activation("recurrent_activation", "sigmoid")
    plain = Sweep(sweep.layout, pads="same")

    def step(body: Builder, element: Value, states: Sequence[Value]) -> Sequence[Value]:
        gates = body.add(element, convolve(body, states[0], recurrent, plain))
        return lstm_step(body, gates, states[1], gate, activation, channels)

    def run(states: Sequence[Value | None], mask: Value | None, back: bool) -> tuple[Value, ...]:
        sequence = b.reshape(projected, (*leading, *projected.shape[1:]))
        return recur(b, step, sequence, _or_zeros(b, states, state), mask, back)

    return Cell(("h", "c"), state, run)
