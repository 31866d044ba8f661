"""LSTM, GRU and RNN as the native operators, with one or two directions, masked or not.

Those operators know no masks, and some runtimes ignore their `sequence_lens`. So the unmasked steps
of each row are moved to its front, in the order in which they run, and afterwards each step looks
up its state. The lengths are given too, but only to save time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from irgraph import ops
from irgraph.backends.common.sizes import may_be_empty
from irgraph.backends.onnx import nan
from irgraph.backends.onnx.emitter import Emitter
from irgraph.backends.onnx.schema import Attribute, Wire
from irgraph.backends.onnx.table import emits
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Node, Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, DType

# The operator's name for each activation, and its alpha and beta if it takes them.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "linear": ("Affine", (1.0, 0.0)),
    "sigmoid": ("Sigmoid", ()),
    "tanh": ("Tanh", ()),
    "relu": ("Relu", ()),
    "hard_sigmoid": ("HardSigmoid", (1 / 6, 0.5)),
    "hard_sigmoid_0.2": ("HardSigmoid", (0.2, 0.5)),
    "leaky_relu_0.2": ("LeakyRelu", (0.2,)),
    "elu": ("Elu", (1.0,)),
    "softplus": ("Softplus", ()),
    "softsign": ("Softsign", ()),
}
# Where each of the operator's gates is in the IR's order. Its LSTM has i, o, f, c.
_GATES = {1: [0], 3: [0, 1, 2], 4: [0, 3, 1, 2]}
_SWAP_BATCH_AND_TIME = (1, 0, 2)
# The standard has no recurrent operator for integer weights.
_OPERATORS: dict[type, str] = {ops.DynamicLSTM: "com.microsoft.DynamicQuantizeLSTM"}
# The weights of a feature that shuts an LSTM's input gate and opens its forget gate: c then stays.
_HOLDING = (-3e4, 0, 3e4, 0)


def _biases(op: ops.Recurrent) -> tuple[Value | None, Value | None]:
    return op.bias, op.recurrent_bias if isinstance(op, ops.GRU) else None


def is_native(op: ops.Recurrent) -> bool:
    fixed = ops.all_constant(op.weight, op.recurrent_weight, *_biases(op))
    if isinstance(op, ops.DynamicLSTM):
        fixed = fixed and ops.all_constant(op.scale, op.recurrent_scale)
    can_hold = not (isinstance(op, ops.LSTM) and op.mask) or "sigmoid" in op.activations[0]
    return fixed and can_hold and set(op.activations) <= set(_ACTIVATIONS)


@emits(ops.DynamicLSTM, dtypes={DType.F32}, when=is_native)
@emits(ops.RNN, ops.GRU, ops.LSTM, when=is_native)
def _recurrent(op: ops.Recurrent, e: Emitter) -> Sequence[Wire | None]:
    if op.mask is not None:
        return nan.restored_in_recurrence(e, op, _masked(op, op.mask, e))
    own, partner = e.node, _opposite_direction(op, e)
    nodes = [own] if partner is None else [partner, own] if op.reverse else [own, partner]
    layers = [node.op for node in nodes if isinstance(node.op, ops.Recurrent)]
    history, *states = _operator(e, layers, op.x)

    def results(node: Node) -> Sequence[Wire | None]:
        def pick(wire: Wire, axis: int) -> Wire:
            if partner is None:
                return e.squeeze(wire, axis)
            return e.op("Gather", wire, e.integers(nodes.index(node)), axis=axis)

        def last(state: Wire, initial: Value | None) -> Wire:
            state, steps = _rows(e, op, pick(state, 0)), op.x.shape[1]
            if not may_be_empty(steps):
                return state
            has_steps = e.op("Less", e.integers(0), e.sizes.scalar(steps))
            return e.op("Where", has_steps, state, initial or e.literal(0, op.x.dtype))

        ends = zip(node.results[1:], states, op.initial_states, strict=True)
        wires = [
            _history(e, op, pick(history, 1)) if node.result.user_count else None,
            *(last(state, first) if value.user_count else None for value, state, first in ends),
        ]
        return nan.restored_in_recurrence(e, layers[nodes.index(node)], wires)

    if partner is not None:
        e.bind(partner, results(partner))
    return results(own)


def _masked(op: ops.Recurrent, mask: Value, e: Emitter) -> Sequence[Wire | None]:
    wants_steps, wants_h, *wants_c = (value.user_count for value in e.node.results)
    flags, one, dtype = e.cast(mask, DType.I64), e.integers(1), op.x.dtype
    total = e.reduce("ReduceSum", flags, [1])
    blanks = e.op("Sub", one, flags)
    seen, skipped = (e.op("CumSum", each, one, reverse=op.reverse) for each in (flags, blanks))
    places = e.op("Sub", e.op("Where", mask, seen, e.op("Add", total, skipped)), one)
    times = e.op("CumSum", e.op("Add", flags, blanks), one, exclusive=1)
    x = _take_steps(e, op.x, e.op("ScatterElements", times, places, times, axis=1))
    # ONNX Runtime's own operators do obey the lengths.
    if holds := any(wants_c) and type(op) not in _OPERATORS:
        is_over = e.unsqueeze(e.op("LessOrEqual", total, times), 2)
        x = e.op("Where", is_over, e.literal(0, dtype), x)
        x = e.op("Concat", x, e.cast(is_over, dtype), axis=2)
    # Runtimes disagree about a length of 0, so an empty row runs one step that is ignored.
    lengths = e.cast(e.squeeze(e.op("Max", total, one), 1), DType.I32)
    history, _, *c = _operator(e, [replace(op, reverse=False)], x, lengths, holds)
    history = _history(e, op, e.squeeze(history, 1))
    if op.initial_h is None:
        history = e.op("Pad", history, e.integers([0, 1, 0, 0, 0, 0]))
    else:
        history = e.op("Concat", e.unsqueeze(op.initial_h, 1), history, axis=1)

    def last_c() -> Wire:
        untouched = op.initial_states[1] or e.literal(0, dtype)
        state = _rows(e, op, e.squeeze(c[0], 0))
        return e.op("Where", e.op("Less", total, one), untouched, state)

    return [
        _take_steps(e, history, seen) if wants_steps else None,
        e.squeeze(_take_steps(e, history, total), 1) if wants_h else None,
        *(last_c() if is_wanted else None for is_wanted in wants_c),
    ]


def _operator(
    e: Emitter,
    layers: Sequence[ops.Recurrent],
    x: Value | Wire,
    lengths: Wire | None = None,
    holds: bool = False,
) -> list[Wire]:
    """There is at least one row and one step, or ONNX Runtime would abort the process.

    `_rows` and `_history` drop what was added.
    """
    op = layers[0]
    rows, steps = (1 - dims.minimum(size, 1, empty=True) for size in op.x.shape[:2])

    def filled(data: Value | Wire, *missing: Dim) -> Wire:
        if all(count == 0 for count in missing):
            return e[data]
        return e.op("Pad", data, e.sizes.vector([*[0] * len(missing), *missing]))

    return e.op_with_outputs(
        1 + len(op.initial_states),
        _OPERATORS.get(type(op), type(op).__name__),
        e.op("Transpose", filled(x, rows, steps, 0), perm=_SWAP_BATCH_AND_TIME),
        *_weights(e, layers, holds),
        lengths and filled(lengths, rows),
        *(state and e.unsqueeze(filled(state, rows, 0), 0) for state in op.initial_states),
        *_scales(e, layers),
        **_attributes(layers),
    )


def _rows(e: Emitter, op: ops.Recurrent, state: Wire) -> Wire:
    return _first(e, state, op.x.shape[0])


def _history(e: Emitter, op: ops.Recurrent, steps: Wire) -> Wire:
    steps = _first(e, steps, op.x.shape[1], op.x.shape[0])
    return e.op("Transpose", steps, perm=_SWAP_BATCH_AND_TIME)


def _first(e: Emitter, x: Wire, *sizes: Dim) -> Wire:
    if not may_be_empty(*sizes):
        return x
    return e.op("Slice", x, e.integers([0] * len(sizes)), e.sizes.vector(sizes))


def _opposite_direction(op: ops.Recurrent, e: Emitter) -> Node | None:
    """A later node that reads the same steps the other way, and can share the operator."""
    for node in op.x.users:
        other = node.op
        if type(other) is type(op) and e.is_pending(node) and other.reverse != op.reverse:
            alike = other.attributes | {"reverse": op.reverse} == op.attributes
            same_steps = other.x is op.x and other.mask is None and other.units == op.units
            if alike and same_steps and not any(op.initial_states + other.initial_states):
                return node
    return None


def _attributes(layers: Sequence[ops.Recurrent]) -> dict[str, Attribute]:
    op = layers[0]
    assert isinstance(op.units, int)
    direction = "bidirectional" if len(layers) == 2 else "reverse" if op.reverse else "forward"
    attributes: dict[str, Attribute] = {"hidden_size": op.units, "direction": direction}
    if isinstance(op, ops.GRU):
        attributes["linear_before_reset"] = op.reset_after
    names = op.activations + ((op.activation,) if isinstance(op, ops.LSTM) else ())
    chosen = [_ACTIVATIONS[name] for name in names] * len(layers)
    attributes["activations"] = [name for name, _ in chosen]
    for index, key in enumerate(("activation_alpha", "activation_beta")):
        if numbers := [factors[index] for _, factors in chosen if len(factors) > index]:
            attributes[key] = numbers
    return attributes


def _weights(e: Emitter, layers: Sequence[ops.Recurrent], holds: bool) -> list[Wire | None]:
    """The operator's W, R and B, each with a leading axis for the directions."""
    op = layers[0]
    order = _GATES[op.gate_count]
    features, width = _tensor(op.weight).shape
    units = width // len(order)

    def rows(tensor: Tensor | None) -> Array:
        array = np.zeros(width) if tensor is None else tensor.load().T
        return array.reshape(len(order), units, -1)[order].reshape(array.shape)

    def with_holding(tensor: Tensor | None) -> Array:
        return np.column_stack([rows(tensor), np.repeat(_HOLDING, units)])

    def stack(
        label: str, shape: tuple[int, ...], pick: Callable[[ops.Recurrent], Sequence[Value | None]]
    ) -> Wire | None:
        tensors = [_tensor(v) if v else None for layer in layers for v in pick(layer)]
        if not any(tensors):
            return None
        full, dtype = (len(layers), *shape), next(filter(None, tensors)).dtype
        read = with_holding if holds and label == "W" else rows

        def load() -> Array:
            return np.stack([*map(read, tensors)]).reshape(full)

        data = Tensor(dtype, full, load)
        if dtype is DType.I8:
            data = Tensor(dtype, (len(layers), *shape[::-1]), lambda: load().swapaxes(1, 2))
        return e.derived((label, len(order), full, *(t and t.identity for t in tensors)), data)

    return [
        stack("W", (width, features + holds), lambda layer: [layer.weight]),
        stack("R", (width, units), lambda layer: [layer.recurrent_weight]),
        stack("B", (2 * width,), _biases),
    ]


def _scales(e: Emitter, layers: Sequence[ops.Recurrent]) -> list[Wire | None]:
    """For integer weights: no peepholes, and then the scales and zero points of W and of R."""
    pairs = [(op.scale, op.recurrent_scale) for op in layers if isinstance(op, ops.DynamicLSTM)]
    wires: list[Wire | None] = [None] if pairs else []
    for vectors in zip(*pairs, strict=True):
        gates = np.stack([_tensor(vector).load().reshape(4, -1)[_GATES[4]] for vector in vectors])
        scales = gates.reshape(len(layers), -1)
        wires += e.literal(scales, DType.F32), e.literal(0 * scales, DType.I8)
    return wires


def _tensor(value: Value) -> Tensor:
    tensor = ops.constant_tensor(value)
    assert tensor is not None
    return tensor


def _take_steps(e: Emitter, x: Value | Wire, steps: Wire) -> Wire:
    return e.op("GatherND", x, e.unsqueeze(steps, 2), batch_dims=1)
