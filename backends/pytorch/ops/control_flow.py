"""Branches and loops, as Python's own."""

from __future__ import annotations

from collections.abc import Sequence

from irgraph import ops
from irgraph.backends.common.conditions import SHALLOW, is_shallow, nesting
from irgraph.backends.common.sizes import may_be_empty
from irgraph.backends.pytorch.emitter import Emitter
from irgraph.backends.pytorch.syntax import as_tuple, call, torch_dtype
from irgraph.backends.pytorch.table import ANY, emits
from irgraph.ir.graph import Value

_DEEPEST_LOOP = 20  # Python compiles no more.


@emits(ops.If, dtypes=ANY, when=is_shallow, needs=SHALLOW)
def _if(op: ops.If, e: Emitter) -> None:
    results = [e.variable(value) for value in e.node.results]
    with e.indented("if", e[op.condition]):
        _assign(e, results, e.inline(op.then_body, op.then_captures))
    with e.indented("else"):
        _assign(e, results, e.inline(op.else_body, op.else_captures))


@emits(
    ops.While,
    dtypes=ANY,
    when=lambda op: nesting(op, ops.While | ops.Scan) <= _DEEPEST_LOOP,
    needs=f"at most {_DEEPEST_LOOP} loops inside one another",
)
def _while(op: ops.While, e: Emitter) -> None:
    running = e.step(e[op.running], e.part("running"))
    states = _start_states(e, op.states, op.body.inputs)
    with e.indented("while", running):
        _assign(e, [running, *states], e.inline(op.body, op.captures))


@emits(ops.Scan, dtypes=ANY)
def _scan(op: ops.Scan, e: Emitter) -> None:
    count, body, results = len(op.states), op.body, e.node.results
    states = _start_states(e, op.states, body.inputs)
    histories = {
        e.program.variable(e.part("history"), "list"): position
        for position in range(count, len(results))
        if results[position].users
    }
    for history in histories:
        e.statement([history], "[]")

    elements = [e.variable(v, "step") for v in body.inputs[count : count + len(op.sequences)]]
    sequences = [e[value] + (".flip(0)" if op.reverse else "") for value in op.sequences]
    iterable = call("zip", *sequences, strict=True) if len(sequences) > 1 else sequences[0]
    with e.indented("for", iterable, elements):
        outputs = e.inline(body, op.captures)
        for history, position in histories.items():
            e.statement([], f"{history}.append({outputs[position]})")
        _assign(e, states, outputs[:count])

    for history, position in histories.items():
        value = results[position]
        stack = f"torch.stack({history}{'[::-1]' if op.reverse else ''})"
        if may_be_empty(value.shape[0]):
            shape, dtype = as_tuple([0, *e.sizes(value.shape[1:])]), torch_dtype(value.dtype)
            stack += (
                f" if {history} else {call('torch.zeros', shape, dtype=dtype, device=e.device)}"
            )
        e.bind(value, stack)


def _start_states(e: Emitter, initial: Sequence[Value], inputs: Sequence[Value]) -> list[str]:
    """One variable for each state before, in and after the loop."""
    states = []
    for first, current, last in zip(initial, inputs, e.node.results, strict=False):
        states.append(e.variable(current, e.part("state")))
        e.statement(states[-1:], e[first])
        e.alias(last, states[-1])
    return states


def _assign(e: Emitter, variables: Sequence[str], expressions: Sequence[str]) -> None:
    pairs = zip(variables, expressions, strict=True)
    if changed := {variable: new for variable, new in pairs if new != variable}:
        e.statement(changed, ", ".join(changed.values()))
