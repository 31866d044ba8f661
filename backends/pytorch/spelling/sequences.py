"""Recurrent layers and loops."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.pytorch.emitter import Emitter, spells
from irgraph.backends.pytorch.layers import torch_layer
from irgraph.backends.pytorch.syntax import as_tuple, call, torch_dtype
from irgraph.ir import dims


@spells(ops.RNN, ops.GRU, ops.LSTM)
def _recurrent(op: ops.RNN | ops.GRU | ops.LSTM, e: Emitter) -> None:
    layer = torch_layer(op)
    assert layer is not None
    module = e.module(
        layer,
        op.weight.shape[0],
        op.units,
        nonlinearity='"relu"' if op.activation == "relu" else None,
        bias=None if "bias_ih_l0" in layer.tensors else False,
        batch_first=True,
    )
    flip = ".flip(1)" if op.reverse else ""
    arguments = [e[op.x] + flip]
    if op.mask is not None or any(op.initial_states):
        zeros = call(f"{e[op.x]}.new_zeros", 1, e.size(op.x.shape[0]), op.units)
        states = [zeros if value is None else f"{e[value]}[None]" for value in op.initial_states]
        arguments.append(as_tuple(states) if len(states) > 1 else states[0])
    if op.mask is None:
        expression = call(module, *arguments)
    else:
        expression = e.helper("run_masked", module, *arguments, e[op.mask] + flip)

    history, *last = e.node.results
    steps, state = e.temporary(), e.temporary(e.part("state"))
    e.statement([steps, state], expression)
    if op.reverse:
        e.bind(history, steps + flip)
    else:
        e.alias(history, steps)
    for index, (value, name) in enumerate(zip(last, "hc", strict=False)):
        stacked = f"{state}[{index}]" if len(last) > 1 else state
        e.statement([e.variable(value, e.part(name))], f"{stacked}[0]")


@spells(ops.Scan)
def _scan(op: ops.Scan, e: Emitter) -> None:
    count, body, results = len(op.states), op.body, e.node.results
    states = [e.variable(value, e.part("state")) for value in body.inputs[:count]]
    for state, initial, last in zip(states, op.states, results, strict=False):
        e.statement([state], e[initial])
        e.alias(last, state)
    for inner, outer in zip(body.inputs[count + len(op.sequences) :], op.captures, strict=True):
        e.alias(inner, e[outer])
    histories = [e.program.variable(e.part("history"), "list") for _ in results[count:]]
    for history in histories:
        e.statement([history], "[]")

    elements = [e.variable(v, "step") for v in body.inputs[count : count + len(op.sequences)]]
    sequences = [e[value] + (".flip(0)" if op.reverse else "") for value in op.sequences]
    iterable = call("zip", *sequences, strict=True) if len(sequences) > 1 else sequences[0]
    with e.loop(elements, iterable):
        for node in body:
            e.translate(node)
        for history, value in zip(histories, body.outputs[count:], strict=True):
            e.statement([], f"{history}.append({e[value]})")
        updates = zip(states, (e[value] for value in body.outputs), strict=False)
        if changed := {state: new for state, new in updates if new != state}:
            e.statement(changed, ", ".join(changed.values()))
        elif not histories:
            e.statement([], "pass")

    for history, value in zip(histories, results[count:], strict=True):
        stack = f"torch.stack({history}{'[::-1]' if op.reverse else ''})"
        if not dims.always_at_most(1, value.shape[0]):
            shape, dtype = as_tuple([0, *e.sizes(value.shape[1:])]), torch_dtype(value.dtype)
            stack += (
                f" if {history} else {call('torch.zeros', shape, dtype=dtype, device=e.device)}"
            )
        e.bind(value, stack)
