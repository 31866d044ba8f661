"""LSTM, GRU and RNN as the native operators, with one or two directions, masked or not.

Those operators know lengths but no masks. So the unmasked steps of each row are moved to its
front and run with their number as the length, and then each step looks up its state.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from irgraph import ops
from irgraph.backends.onnx.emitter import Emitter
from irgraph.backends.onnx.schema import Attribute, Wire
from irgraph.backends.onnx.table import emits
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


def _biases(op: ops.Recurrent) -> tuple[Value | None, Value | None]:
    return op.bias, op.recurrent_bias if isinstance(op, ops.GRU) else None


def is_native(op: ops.Recurrent) -> bool:
    fixed = ops.all_constant(op.weight, op.recurrent_weight, *_biases(op))
    if isinstance(op, ops.DynamicLSTM):
        fixed = fixed and ops.all_constant(op.scale, op.recurrent_scale)
    return fixed and set(op.activations) <= set(_ACTIVATIONS)


@emits(ops.DynamicLSTM, dtypes={DType.F32}, when=is_native)
@emits(ops.RNN, ops.GRU, ops.LSTM, when=is_native)
def _recurrent(op: ops.Recurrent, e: Emitter) -> Sequence[Wire | None]:
    own, partner = e.node, _opposite_direction(op, e)
    nodes = [own] if partner is None else [partner, own] if op.reverse else [own, partner]
    layers = [node.op for node in nodes if isinstance(node.op, ops.Recurrent)]
    packing = _Packing.of(e, op.mask) if op.mask else None
    x = packing.pack(e, op.x) if packing else op.x
    history, *states = e.op_with_outputs(
        1 + len(op.initial_states),
        _OPERATORS.get(type(op), type(op).__name__),
        e.op("Transpose", x, perm=_SWAP_BATCH_AND_TIME),
        *_weights(e, layers),
        packing.lengths if packing else None,
        *(state and e.unsqueeze(state, 0) for state in op.initial_states),
        *_scales(e, layers),
        **_attributes(layers),
    )

    def results(node: Node) -> list[Wire | None]:
        direction = nodes.index(node)
        layer = layers[direction]

        def pick(wire: Wire, axis: int) -> Wire:
            if partner is None:
                return e.squeeze(wire, axis)
            return e.op("Gather", wire, e.integers(direction), axis=axis)

        def steps() -> Wire:
            packed = e.op("Transpose", pick(history, 1), perm=_SWAP_BATCH_AND_TIME)
            return packing.unpack(e, packed, layer) if packing else packed

        def last(state: Wire, initial: Value | None) -> Wire:
            if packing is None:
                return pick(state, 0)
            untouched = initial or e.literal(0, op.x.dtype)
            return e.op("Where", packing.has_steps, pick(state, 0), untouched)

        per_state = zip(node.results[1:], states, layer.initial_states, strict=True)
        return [
            steps() if node.result.user_count else None,
            *(
                last(state, start) if value.user_count else None
                for value, state, start in per_state
            ),
        ]

    if partner is not None:
        e.bind(partner, results(partner))
    return results(own)


def _opposite_direction(op: ops.Recurrent, e: Emitter) -> Node | None:
    """A later node that reads the same steps the other way, and can share the operator."""
    for node in op.x.users:
        other = node.op
        if type(other) is type(op) and e.is_pending(node) and other.reverse != op.reverse:
            alike = other.attributes | {"reverse": op.reverse} == op.attributes
            same_steps = other.x is op.x and other.mask is op.mask and other.units == op.units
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


def _weights(e: Emitter, layers: Sequence[ops.Recurrent]) -> list[Wire | None]:
    """The operator's W, R and B, each with a leading axis for the directions."""
    op = layers[0]
    order = _GATES[op.gate_count]
    features, width = _tensor(op.weight).shape
    units = width // len(order)

    def rows(tensor: Tensor | None) -> Array:
        array = np.zeros(width) if tensor is None else tensor.load().T
        return array.reshape(len(order), units, -1)[order].reshape(array.shape)

    def stack(
        label: str, shape: tuple[int, ...], pick: Callable[[ops.Recurrent], Sequence[Value | None]]
    ) -> Wire | None:
        tensors = [_tensor(v) if v else None for layer in layers for v in pick(layer)]
        if not any(tensors):
            return None
        full, dtype = (len(layers), *shape), next(filter(None, tensors)).dtype

        def load() -> Array:
            return np.stack([*map(rows, tensors)]).reshape(full)

        data = Tensor(dtype, full, load)
        if dtype is DType.I8:
            data = Tensor(dtype, (len(layers), *shape[::-1]), lambda: load().swapaxes(1, 2))
        return e.derived((label, len(order), *(t and t.identity for t in tensors)), data)

    return [
        stack("W", (width, features), lambda layer: [layer.weight]),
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


@dataclass(frozen=True)
class _Packing:
    """Where the steps of each row go when the unmasked ones move to the front."""

    mask: Value
    flags: Wire
    """The mask as integers."""
    seen: Wire
    """How many unmasked steps there are up to and including each step."""
    total: Wire
    has_steps: Wire
    lengths: Wire

    @classmethod
    def of(cls, e: Emitter, mask: Value) -> _Packing:
        flags, one = e.cast(mask, DType.I64), e.integers(1)
        total = e.op("ReduceSum", flags, e.integers([1]), keepdims=1)
        # Runtimes disagree about a length of 0, so an empty row runs one step that is ignored.
        lengths = e.cast(e.squeeze(e.op("Max", total, one), 1), DType.I32)
        has_steps = e.op("Less", e.integers(0), total)
        return cls(mask, flags, e.op("CumSum", flags, one), total, has_steps, lengths)

    def pack(self, e: Emitter, x: Value) -> Wire:
        one = e.integers(1)
        skipped = e.op("CumSum", e.op("Sub", one, self.flags), one)
        behind = e.op("Add", self.total, skipped)
        targets = e.op("Sub", e.op("Where", self.mask, self.seen, behind), one)
        steps = e.op("Sub", e.op("Add", self.seen, skipped), one)
        return _take_steps(e, x, e.op("ScatterElements", steps, targets, steps, axis=1))

    def unpack(self, e: Emitter, packed: Wire, op: ops.Recurrent) -> Wire:
        """For each step, the h of the last unmasked step so far, or else the initial one."""
        if op.initial_h is None:
            history = e.op("Pad", packed, e.integers([0, 1, 0, 0, 0, 0]))
        else:
            history = e.op("Concat", e.unsqueeze(op.initial_h, 1), packed, axis=1)
        if not op.reverse:
            return _take_steps(e, history, self.seen)
        before = e.op("Sub", self.seen, self.flags)
        started = e.op("Less", before, self.total)
        following = e.op("Add", before, e.integers(1))
        return _take_steps(e, history, e.op("Where", started, following, e.integers(0)))


def _take_steps(e: Emitter, x: Value | Wire, steps: Wire) -> Wire:
    return e.op("GatherND", x, e.unsqueeze(steps, 2), batch_dims=1)
