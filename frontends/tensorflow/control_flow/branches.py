"""Conditionals: Switch and Merge, If and Case. Of one that is decided, only a branch is left."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.control_flow.choices import Choice
from irgraph.frontends.tensorflow.model.gates import (
    MERGE_OPS,
    SWITCH_OPS,
    Gate,
    gate_of,
    is_back_edge,
    is_branch_switch,
)
from irgraph.frontends.tensorflow.model.nodes import Function, TensorName, TFNode
from irgraph.frontends.tensorflow.scopes.calls import (
    CONDITIONAL_OPS,
    branches_of,
    enter,
    open_function,
    result_of,
)
from irgraph.frontends.tensorflow.scopes.scope import (
    DEAD,
    Dead,
    Failed,
    Item,
    Route,
    Scope,
    Steps,
    failures_among,
)
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder
from irgraph.transform.sizes import known_scalar


def liveness(scope: Scope, node: TFNode) -> Steps[Item]:
    """`DEAD`, `Failed` or None, by the node's control edges.

    These are otherwise dropped, but a constant belongs to a branch by nothing else: it has an edge
    from an output of the branch's Switch, directly or through NoOps.
    """
    function = scope.function
    for name in node.controls:
        control = function.nodes.get(name)
        if control is None:
            continue
        gate = function.source_of(TensorName(name))
        if control.op == "NoOp":
            state = yield scope, gate
        elif gate.node != name and is_branch_switch(function, gate.node):
            state = yield from _taken(scope, function.nodes[gate.node], gate.port)
        else:
            continue
        if state is not None:
            return state
    return None


def _taken(scope: Scope, switch: TFNode, port: int) -> Steps[Item]:
    """None if data leaves a Switch by this port."""
    choice = yield from _chosen_port(scope, gate_of(scope.function, switch, port))
    if isinstance(choice, Value):
        reason = (
            "it leads into a branch that is chosen at run time; choose a tensor after the Merge"
        )
        return scope.failure(switch, reason)
    return (None if choice == port else DEAD) if isinstance(choice, int) else choice


def _chosen_port(scope: Scope, gate: Gate) -> Steps[int | Value | Dead | Failed]:
    if gate.condition in scope.assumed:
        return scope.assumed[gate.condition]
    return (yield from _choice(scope, gate.condition, gate.ports, gate.is_boolean))


def _choice(
    scope: Scope, condition: TensorName, count: int, is_boolean: bool
) -> Steps[int | Value | Dead | Failed]:
    """The number of the branch that is taken, or else the value that decides it at run time."""
    item = yield scope, condition
    if item is DEAD:
        return item
    if isinstance(item, Failed):
        return Failed((item,))
    value = truth(scope.b, scope.value(item)) if is_boolean else scope.value(item)
    known = known_scalar(value)
    if not isinstance(known, int):
        return value
    return int(known) if 0 <= known < count else count - 1


def truth(b: Builder, value: Value) -> Value:
    """As a condition, a number is true unless it is 0, and any other tensor unless it is empty."""
    if value.rank:
        return b.less(0, b.sizes(value.type.size))
    return value if value.dtype is DType.BOOL else b.emit(ops.Not(b.equal(value, 0)))


def _switch(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    is_branch = is_branch_switch(scope.function, node.name)
    state = (yield from _taken(scope, node, port)) if is_branch else None
    if state is DEAD:
        return DEAD
    item = yield scope, node.inputs[0]
    return item if state is None or item is DEAD else Failed(failures_among([state, item]))


def _merge(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    if any(is_back_edge(scope.function, tensor.node) for tensor in node.inputs):
        return (yield from scope.argument(node))
    gates, closed = scope.walk.gates(scope.function), set()
    if gate := gates.deciding(node):
        selector = yield from _chosen_port(scope, gate)
        if isinstance(selector, Value):
            return (yield from _merge_at_run_time(scope, node, port, gate, selector))
        if isinstance(selector, int):
            closed = {gate._replace(port=p) for p in range(gate.ports) if p != selector}
    live = {}
    for index, tensor in enumerate(node.inputs):
        if closed.isdisjoint(gates.of(tensor)) and (item := (yield scope, tensor)) is not DEAD:
            live[index] = item
    if failures := failures_among(live.values()):
        return Failed(failures)
    if len(live) > 1:
        raise UnsupportedError("more than one of its inputs is live")
    for index, item in live.items():
        return scope.b.constant(index, DType.I32) if port else item
    return DEAD


def _merge_at_run_time(
    scope: Scope, node: TFNode, port: int, gate: Gate, selector: Value
) -> Steps[Item]:
    """Each branch works out the Merges as if the condition were known."""
    gates = scope.walk.gates(scope.function)
    merges = [TensorName(each.name) for each in gates.siblings(node, gate.condition)]
    wanted = list(dict.fromkeys([TensorName(node.name, port), *merges]))

    def owner(tensor: TensorName) -> Scope | None:
        is_inside = tensor in wanted or gates.depends_on(tensor, gate.condition)
        is_settled = not isinstance(scope.items.get(tensor, Failed()), Failed)
        return None if is_inside and not is_settled else scope

    def branch(b: Builder, number: int) -> Steps[list[Item]]:
        inner = scope.inner(node, scope.function, scope.argument, b)
        inner.assumed, inner.owner = {**scope.assumed, gate.condition: number}, owner
        items = []
        for tensor in wanted:
            items.append((yield inner, tensor))
        return items

    items = yield from Choice(scope, node, selector, branch).among(range(gate.ports), scope.b)
    for tensor, item in zip(wanted[1:], items[1:], strict=True):
        scope.items.setdefault(tensor, item)
    return items[0]


def _conditional(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    names = branches_of(node)
    choice = yield from _choice(scope, node.inputs[0], len(names), node.op.endswith("If"))
    if isinstance(choice, int):
        return (yield from result_of(enter(scope, node, names[choice], node.inputs[1:]), port))
    if not isinstance(choice, Value):
        return choice
    results: dict[int, Item] = scope.by_node.setdefault(node.name, {})
    if port not in results:
        ports = sorted({port, *_used_ports(scope.function, node)} - results.keys())
        branch = partial(_run_branch, scope, node, ports)
        items = yield from Choice(scope, node, choice, branch).among(range(len(names)), scope.b)
        results.update(zip(ports, items, strict=True))
    return results[port]


def _used_ports(function: Function, node: TFNode) -> set[int]:
    read = (tensor for reader in function.readers.get(node.name, ()) for tensor in reader.inputs)
    return {tensor.port for tensor in (*read, *function.returns) if tensor.node == node.name}


def _run_branch(
    scope: Scope, node: TFNode, ports: Sequence[int], b: Builder, number: int
) -> Steps[list[Item]]:
    inner = open_function(scope, node, branches_of(node)[number], node.inputs[1:], b)
    items = []
    for port in ports:
        items.append((yield from result_of(inner, port)))
    return items


ROUTES: dict[str, Route] = {
    **dict.fromkeys(SWITCH_OPS, _switch),
    **dict.fromkeys(MERGE_OPS, _merge),
    **dict.fromkeys(CONDITIONAL_OPS, _conditional),
}
