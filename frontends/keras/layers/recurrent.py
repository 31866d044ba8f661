"""Recurrent layers: their directions, masks and states, whatever the cell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.layers.common import as_float, for_ranks
from irgraph.frontends.keras.layers.recurrent_cells import cell_layers, read_cell
from irgraph.frontends.keras.model import releases
from irgraph.frontends.keras.model.trees import flatten
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


def passes_mask_on(layer: Layer) -> bool:
    """Whether a recurrent layer or a wrapper hands its input's mask to the next layer."""
    if layer.spec.live is not None:
        return bool(layer.spec.live.supports_masking)
    is_masked = any(flatten(layer.mask)) and layer.spec.config.get("return_sequences", True)
    return not layer.dialect.has(releases.MASKS_DROPPED, layer.path if is_masked else "")


@dataclass(frozen=True)
class _Direction:
    """One recurrent layer, alone or as a half of Bidirectional."""

    layer: Layer
    owner: Layer
    """The layer whose name the state inputs and outputs get."""
    prefix: str = ""

    @property
    def sequences(self) -> bool:
        return bool(self.layer.config.get("return_sequences"))

    @property
    def returns_state(self) -> bool:
        return bool(self.layer.config.get("return_state"))

    def run(self, x: Value, initial: Sequence[Value], mask: Value | None) -> list[Value]:
        """The output, then the last states if the layer returns them."""
        b, config = self.layer.b, self.layer.config
        unrolled = bool(config.get("unroll"))
        config.choice("num_constants", 0)
        backwards, time_axis = bool(config.get("go_backwards")), 1 - bool(config.get("time_major"))
        mask = mask and b.move_axis(_per_step(b, mask), time_axis, 1)
        y, states, starts_at_zero = self._run_cells(
            b.move_axis(x, time_axis, 1), initial, mask, backwards
        )
        zeroes = self._zeroes_masked_steps()
        if zeroes and mask and self.layer.kind in ("LSTM", "GRU"):
            zeroes = self.layer.dialect.has(releases.GATED_ZEROES, self.layer.path)
        # Where the IR repeats the initial h before the first step that counts, Keras gives zeros.
        shown = mask if zeroes else None
        leads_with_zeros = unrolled or self.layer.dialect.has(releases.LEADING_ZEROES)
        # Unrolled and backwards, Keras zeroes the steps by a mask that it has not turned round.
        is_misplaced = zeroes and unrolled and backwards and self.sequences
        if mask and leads_with_zeros and (is_misplaced or not (zeroes or starts_at_zero)):
            steps = b.emit(ops.CumSum(b.cast(mask, DType.F32), 1, reverse=backwards))
            shown = b.less(0, steps)
            if is_misplaced:
                shown = b.binary(ops.And, shown, b.slice(mask, 1, step=-1))
        if not self.sequences:
            last = shown and b.index(shown, 1, 0 if backwards else -1)
            y = _zeroed(b, states[-1][0], last)
        else:
            y = _zeroed(b, y, shown)
            # Keras gives the steps as it ran them. Bidirectional turns its backward half round.
            y = b.slice(y, 1, step=-1) if backwards != (self.prefix == "backward_") else y
            y = b.move_axis(y, 1, time_axis)
        return [y, *(flatten(states) if self.returns_state else ())]

    def _run_cells(
        self, x: Value, initial: Sequence[Value], mask: Value | None, backwards: bool
    ) -> tuple[Value, list[list[Value]], bool]:
        """The last cell's h at each step, each cell's last states, and whether all began at 0."""
        b, layers, given = self.layer.b, cell_layers(self.layer), list(initial)
        stateful = bool(self.layer.config.get("stateful"))
        if stateful and given and self.layer.version < 3:
            raise UnsupportedError("it is both stateful and given an initial state")
        shows_order = layers[1:] and (given or self.returns_state)
        if shows_order and not self.layer.dialect.has(releases.STATE_ORDER):
            raise UnsupportedError("before Keras 2.3, the order of stacked cells' states varied")
        stateful = stateful and not given
        finals = []
        for number, layer in enumerate(layers):
            cell = read_cell(layer, x)
            names = [
                self.prefix + role + (str(number) if layers[1:] else "") for role in cell.roles
            ]
            starts: list[Value | None] = [None] * len(names)
            if stateful:
                starts = [self.owner.state_input(name, cell.state) for name in names]
            elif initial:
                if len(given) < len(names):
                    raise ModelError("it is given too few initial states")
                starts = [b.cast(given.pop(0), cell.state.dtype) for _ in names]
            x, *last = cell.run(starts, mask, backwards)
            finals.append(last)
            for name, state in zip(names, last, strict=True) if stateful else ():
                self.owner.state_output(name, state)
        if given:
            raise ModelError("it is given too many initial states")
        return x, finals, not (stateful or initial)

    def _zeroes_masked_steps(self) -> bool:
        stated, dialect = self.layer.config.get("zero_output_for_mask"), self.layer.dialect
        if dialect.major < 3 and self.layer.kind.startswith("Conv"):
            return False
        if not self.prefix:
            return bool(stated)
        return self.sequences and dialect.has(releases.BIDIRECTIONAL_ZEROES)


def _per_step(b: Builder, mask: Value) -> Value:
    if mask.rank < 2 or any(size != 1 for size in mask.shape[2:]):
        raise UnsupportedError(f"its mask must have one flag for each step, but is {mask.type}")
    return b.cast(b.reshape(mask, mask.shape[:2]), DType.BOOL)


def _zeroed(b: Builder, y: Value, shown: Value | None) -> Value:
    return y if shown is None else b.where(b.expand_dims(shown, *range(shown.rank, y.rank)), y, 0)


def _arguments(
    layer: Layer, inputs: Any, initial_state: Any, others: dict[str, Any]
) -> tuple[Value, list[Value], Value | None]:
    """The sequence, the initial states and the mask. Keras 2 lists the states after the input."""
    given = {key for key, item in others.items() if any(x is not None for x in flatten(item))}
    if unknown := given - {"mask", "training"}:
        raise UnsupportedError(f"it is given {min(unknown)}, which only a custom cell takes")
    x, *states = flatten(inputs)
    states = states or [state for state in flatten(initial_state) if state is not None]
    mask = flatten(layer.mask)[0]
    if states and layer.version >= 3 and "mask" not in given:
        # Keras 3 hands a layer its input's mask only if the call has no other tensor.
        mask = None
    if not all(isinstance(state, Value) for state in states):
        is_one = not hasattr(initial_state[0][0], "__len__")
        states = list(map(layer.b.constant, [initial_state] if is_one else initial_state))
    return as_float(layer, x), states, mask


def _finished(layer: Layer, results: list[Value], masked: int) -> Any:
    """The results in the layer's type, with the mask on the first few."""
    if layer.policy is not None:
        results = [layer.b.cast(y, layer.dtype) for y in results]
    if passes_mask_on(layer):
        mask = flatten(layer.mask)[0]
        results[:masked] = [layer.with_mask(y, mask) for y in results[:masked]]
    return results if results[1:] else results[0]


@keras_layer("RNN", "SimpleRNN", "GRU", "LSTM", "CuDNNGRU", "CuDNNLSTM", *for_ranks("ConvLSTM{}D"))
def recurrent(layer: Layer, sequences: Any, initial_state: Any = None, **others: Any) -> Any:
    x, states, mask = _arguments(layer, sequences, initial_state, others)
    direction = _Direction(layer, layer)
    return _finished(layer, direction.run(x, states, mask), int(direction.sequences))


@keras_layer("Bidirectional")
def bidirectional(layer: Layer, sequences: Any, initial_state: Any = None, **others: Any) -> Any:
    b = layer.b
    x, states, mask = _arguments(layer, sequences, initial_state, others)
    forward = _Direction(layer.inner("layer"), layer, "forward_")
    backward = _Direction(layer.inner("backward_layer"), layer, "backward_")
    half = len(states) // 2
    ahead, *forward_states = forward.run(x, states[:half], mask)
    behind, *backward_states = backward.run(x, states[half:], mask)
    match layer.config.choice("merge_mode", None, "concat", "sum", "ave", "mul"):
        case None:
            merged = [ahead, behind]
        case "concat":
            merged = [b.concat([ahead, behind], -1)]
        case "mul":
            merged = [b.mul(ahead, behind)]
        case "sum":
            merged = [b.add(ahead, behind)]
        case _:
            merged = [b.mul(b.add(ahead, behind), 0.5)]
    results = [*merged, *forward_states, *backward_states]
    return _finished(layer, results, len(merged) if forward.sequences else 0)


@keras_layer("SimpleRNNCell", "GRUCell", "LSTMCell", "StackedRNNCells")
def single_step(layer: Layer, x: Value, states: Any) -> tuple[Value, list[Value]]:
    """A cell that is called by itself."""
    b, given, finals = layer.b, flatten(states), list[Value]()
    sequence = b.expand_dims(x, 1)
    for inner in cell_layers(layer):
        cell = read_cell(inner, sequence)
        sequence, *last = cell.run([given.pop(0) for _ in cell.roles], None, False)
        finals += last
    return b.squeeze(sequence, [1]), finals
