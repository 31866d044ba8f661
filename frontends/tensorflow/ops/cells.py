"""The fused recurrent cells of TensorFlow 1, spelled out."""

from __future__ import annotations

from collections.abc import Sequence

from irgraph import ops
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder


def _lstm_step(
    op: TFOp, b: Builder, projected: Value, cell: Value, peepholes: Sequence[Value]
) -> list[Value]:
    """One step from the gates' inputs, in the order of the op's outputs: i, cs, f, o, ci, co, h."""
    # The second version has another order of gates, and neither a forget bias nor a default clip.
    second = op.type == "BlockLSTMV2"
    gates = dict(zip("ifco" if second else "icfo", b.split(projected, -1, 4), strict=True))
    gates["f"] = gates["f"] if second else b.add(gates["f"], op.attribute("forget_bias", 1.0))
    clip = op.attribute("cell_clip", 0.0 if second else 3.0)
    peeps = dict(zip("ifo", peepholes, strict=True)) if op.attribute("use_peephole", False) else {}

    def gate(name: str, state: Value) -> Value:
        total = b.add(gates[name], b.mul(state, peeps[name])) if peeps else gates[name]
        return b.emit(ops.Sigmoid(total))

    admit, forget, candidate = gate("i", cell), gate("f", cell), b.emit(ops.Tanh(gates["c"]))
    cell = b.add(b.mul(candidate, admit), b.mul(cell, forget))
    cell = b.emit(ops.Clip(cell, -clip, clip)) if clip > 0 else cell
    show, squashed = gate("o", cell), b.emit(ops.Tanh(cell))
    return [admit, cell, forget, show, candidate, squashed, b.mul(squashed, show)]


def _affine(b: Builder, x: Value, hidden: Value, weight: Value, bias: Value) -> Value:
    return b.add(b.emit(ops.MatMul(b.concat([x, hidden], -1), weight)), bias)


@tf_op("LSTMBlockCell")
def lstm_cell(
    op: TFOp, b: Builder, x: Value, cell: Value, hidden: Value, weight: Value, *vectors: Value
) -> list[Value]:
    *peepholes, bias = vectors
    return _lstm_step(op, b, _affine(b, x, hidden, weight, bias), cell, peepholes)


@tf_op("BlockLSTM", "BlockLSTMV2")
def lstm(
    op: TFOp, b: Builder, steps: Value, x: Value, cell: Value, hidden: Value, *weights: Value
) -> list[Value]:
    def step(
        body: Builder, states: Sequence[Value], elements: Sequence[Value]
    ) -> tuple[list[Value], list[Value]]:
        results = lstm_cell(op, body, *elements, *states, *weights)
        return [results[1], results[-1]], results

    count = op.size(steps)
    _, outputs = b.scan(step, [cell, hidden], [b.narrow(x, 0, 0, count)])
    return [b.pad(output, {0: (0, x.shape[0] - count)}) for output in outputs]


@tf_op("GRUBlockCell")
def gru_cell(
    op: TFOp,
    b: Builder,
    x: Value,
    hidden: Value,
    gate_weight: Value,
    weight: Value,
    gate_bias: Value,
    bias: Value,
) -> list[Value]:
    gates = b.emit(ops.Sigmoid(_affine(b, x, hidden, gate_weight, gate_bias)))
    reset, update = b.split(gates, -1, 2)
    candidate = b.emit(ops.Tanh(_affine(b, x, b.mul(hidden, reset), weight, bias)))
    return [reset, update, candidate, b.add(b.mul(update, b.sub(hidden, candidate)), candidate)]
