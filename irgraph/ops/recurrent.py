"""Recurrent layers over NTC data. Gates are in Keras's order: i, f, c, o and z, r, h."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, TypeAlias

from irgraph.ir.axes import NTC
from irgraph.ir.dims import Dim
from irgraph.ir.op import Op
from irgraph.ir.types import DType, TensorType
from irgraph.ops import activations as act
from irgraph.ops.elementwise import Tanh
from irgraph.ops.linear import Dense, check_vector
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder

Activate: TypeAlias = "Callable[[Builder, Value], Value]"

RECURRENT_ACTIVATIONS: Mapping[str, Activate] = {
    "linear": lambda b, x: x,
    "sigmoid": lambda b, x: b.emit(act.Sigmoid(x)),
    "tanh": lambda b, x: b.emit(Tanh(x)),
    "relu": lambda b, x: b.emit(act.Relu(x)),
    "hard_sigmoid": lambda b, x: b.emit(act.HardSigmoid(x, 1 / 6)),
    "hard_sigmoid_0.2": lambda b, x: b.emit(act.HardSigmoid(x, 0.2)),
    "leaky_relu_0.2": lambda b, x: b.emit(act.LeakyRelu(x, 0.2)),
    "elu": lambda b, x: b.emit(act.Elu(x)),
    "softplus": lambda b, x: b.emit(act.Softplus(x)),
    "softsign": lambda b, x: b.emit(act.Softsign(x)),
}
"""What the recurrent ops can name. A cell with any other activation is a `Scan`."""


def lstm_step(
    b: Builder, gates: Value, c: Value, gate: Activate, activation: Activate, axis: int = -1
) -> tuple[Value, Value]:
    """The next (h, c), from the four gates before their activations, side by side on `axis`."""
    i, f, candidate, o = b.split(gates, axis, 4)
    c = b.add(b.mul(gate(b, f), c), b.mul(gate(b, i), activation(b, candidate)))
    return b.mul(gate(b, o), activation(b, c)), c


def gru_step(
    b: Builder,
    projected: Value,
    h: Value,
    recurrent_weight: Value,
    recurrent_bias: Value | None,
    reset_after: bool,
    gate: Activate,
    activation: Activate,
) -> Value:
    """The next h, from the input's share of the three gates."""
    units = h.shape[-1]
    gates_x, candidate_x = b.split(projected, 1, [2 * units, units])
    if reset_after:
        recurrent = b.emit(Dense(h, recurrent_weight, recurrent_bias))
        gates_h, candidate_h = b.split(recurrent, 1, [2 * units, units])
        z, r = b.split(gate(b, b.add(gates_x, gates_h)), 1, 2)
        candidate_h = b.mul(r, candidate_h)
    else:
        gates_weight, candidate_weight = b.split(recurrent_weight, 1, [2 * units, units])
        z, r = b.split(gate(b, b.add(gates_x, b.emit(Dense(h, gates_weight)))), 1, 2)
        candidate_h = b.emit(Dense(b.mul(r, h), candidate_weight))
    candidate = activation(b, b.add(candidate_x, candidate_h))
    return b.add(candidate, b.mul(z, b.sub(h, candidate)))


def recur(
    b: Builder,
    cell: Callable[[Builder, Value, Sequence[Value]], Sequence[Value]],
    x: Value,
    states: Sequence[Value],
    mask: Value | None = None,
    reverse: bool = False,
) -> tuple[Value, ...]:
    """Run `cell(b, element, states)` along axis 1 of x, with the results of a `Recurrent` op."""

    def step(
        body: Builder, old: Sequence[Value], elements: Sequence[Value]
    ) -> tuple[Sequence[Value], Sequence[Value]]:
        new = cell(body, elements[0], old)
        if mask is not None:
            new = [
                body.where(body.along(elements[1], 0, kept.rank), updated, kept)
                for updated, kept in zip(new, old, strict=True)
            ]
        return new, new[:1]

    sequences = [b.move_axis(value, 1, 0) for value in (x, mask) if value is not None]
    last, (history,) = b.scan(step, states, sequences, reverse)
    return (b.move_axis(history, 0, 1), *last)


@record
class Recurrent(Op, abstract=True):
    """What `RNN`, `GRU` and `LSTM` share. The results are h at each step, then the last states.

    The weights are (features, gates * units) and (units, gates * units). An absent initial state
    is zero. Where the boolean (N, T) mask is false, the states stay, and the step gives the h that
    it was handed. `reverse` runs from the end; step t of the result still belongs to step t of x.
    """

    x: Value
    weight: Value
    recurrent_weight: Value
    bias: Value | None = None
    initial_h: Value | None = None
    mask: Value | None = None
    reverse: bool = False
    activation: str = "tanh"

    gate_count: ClassVar[int]

    @property
    def units(self) -> Dim:
        return self.recurrent_weight.shape[0]

    @property
    def initial_states(self) -> tuple[Value | None, ...]:
        return (self.initial_h,)

    @property
    def activations(self) -> tuple[str, ...]:
        """The gates' activation, if there are gates, then the candidate's."""
        return (self.activation,)

    def required_axes(self) -> dict[str, str]:
        return {"x": NTC, "weight": "IO", "recurrent_weight": "IO"}

    def infer(self) -> tuple[TensorType, ...]:
        self.require(
            self.x.rank == 3 and self.x.dtype.is_float, "x must be floats in the order NTC"
        )
        self.require(self.recurrent_weight.rank == 2, "the recurrent weight must be a matrix")
        self.require(set(self.activations) <= set(RECURRENT_ACTIVATIONS), "unknown activation")
        (batch, length, features), dtype = self.x.shape, self.x.dtype
        width = self.gate_count * self.units
        state = TensorType(dtype, (batch, self.units))
        for value, expected in (
            (self.weight, TensorType(dtype, (features, width))),
            (self.recurrent_weight, TensorType(dtype, (self.units, width))),
            (self.bias, TensorType(dtype, [width])),
            (self.mask, TensorType(DType.BOOL, (batch, length))),
            *((initial, state) for initial in self.initial_states),
        ):
            fits = value is None or value.type.agrees_with(expected)
            self.require(fits, f"{value} must be {expected}")
        states = (state.with_axes("NC") for _ in self.initial_states)
        return TensorType(dtype, (batch, length, self.units), NTC), *states

    def multiply_adds(self) -> Dim:
        weights = self.weight.type.size + self.recurrent_weight.type.size
        return self.x.shape[0] * self.x.shape[1] * weights

    def decompose(self, b: Builder) -> Sequence[Value]:
        shape = (self.x.shape[0], self.units)
        states = [
            b.full(shape, 0, self.x.dtype) if initial is None else initial
            for initial in self.initial_states
        ]
        projected = b.emit(Dense(self.x, self.weight, self.bias))
        return recur(b, self.cell, projected, states, self.mask, self.reverse)

    def cell(self, b: Builder, projected: Value, states: Sequence[Value]) -> Sequence[Value]:
        """The next states, from one step of x * weight + bias."""
        raise NotImplementedError

    def _functions(self) -> list[Activate]:
        return [RECURRENT_ACTIVATIONS[name] for name in self.activations]


class RNN(Recurrent):
    """h = activation(x * weight + h * recurrent_weight + bias)."""

    gate_count = 1

    def cell(self, b: Builder, projected: Value, states: Sequence[Value]) -> Sequence[Value]:
        (activation,) = self._functions()
        return [activation(b, b.add(projected, b.emit(Dense(states[0], self.recurrent_weight))))]


@record
class _Gated(Recurrent, abstract=True):
    gate_activation: str = "sigmoid"

    @property
    def activations(self) -> tuple[str, ...]:
        return self.gate_activation, self.activation


@record
class GRU(_Gated):
    """A gated recurrent unit.

    The reset gate scales h or, with `reset_after`, h * recurrent_weight + recurrent_bias.
    """

    recurrent_bias: Value | None = None
    reset_after: bool = False

    gate_count = 3

    def infer(self) -> tuple[TensorType, ...]:
        types = super().infer()
        self.require(
            self.reset_after or not self.recurrent_bias, "recurrent_bias needs reset_after"
        )
        check_vector(self, "recurrent_bias", self.recurrent_bias, self.x, 3 * self.units)
        return types

    def cell(self, b: Builder, projected: Value, states: Sequence[Value]) -> Sequence[Value]:
        weights = self.recurrent_weight, self.recurrent_bias
        return [gru_step(b, projected, states[0], *weights, self.reset_after, *self._functions())]


@record
class LSTM(_Gated):
    """A long short-term memory, without peepholes. Its states are h and c."""

    initial_c: Value | None = None

    gate_count = 4

    @property
    def initial_states(self) -> tuple[Value | None, ...]:
        return self.initial_h, self.initial_c

    def cell(self, b: Builder, projected: Value, states: Sequence[Value]) -> Sequence[Value]:
        gate, activation = self._functions()
        gates = b.add(projected, b.emit(Dense(states[0], self.recurrent_weight)))
        return lstm_step(b, gates, states[1], gate, activation)
