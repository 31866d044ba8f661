"""Conditionals, which are decided at compile time: Switch and Merge, If and Case."""

from __future__ import annotations

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.model.nodes import Function, TensorName, TFNode
from irgraph.frontends.tensorflow.scopes.calls import enter, result_of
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
from irgraph.transform.sizes import known_scalar

SWITCH_OPS = ("Switch", "RefSwitch", "_SwitchN")
CONDITIONAL_OPS = ("If", "StatelessIf", "Case", "StatelessCase")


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
        elif gate.node != name and _is_branch_switch(function, gate.node):
            state = yield from _taken(scope, function.nodes[gate.node], gate.port)
        else:
            continue
        if state is not None:
            return state
    return None


def _is_branch_switch(function: Function, name: str) -> bool:
    is_switch = function.op_of(name) in SWITCH_OPS
    return is_switch and function.op_of(function.nodes[name].inputs[1].node) != "LoopCond"


def _taken(scope: Scope, switch: TFNode, port: int) -> Steps[Item]:
    """None if data leaves a Switch by this port."""
    choice = yield from _choice(scope, switch, switch.inputs[1])
    if not isinstance(choice, int):
        return choice
    return None if _branch(choice, switch.attributes.get("num_outs", 2)) == port else DEAD


def _branch(choice: int, count: int) -> int:
    """The last branch is also the default."""
    return choice if 0 <= choice < count else count - 1


def _choice(scope: Scope, node: TFNode, condition: TensorName) -> Steps[int | Dead | Failed]:
    """The number that decides a conditional, or else `DEAD` or `Failed`."""
    item = yield scope, condition
    if item is DEAD:
        return item
    if isinstance(item, Failed):
        return Failed((item,))
    value = scope.value(item)
    choice = known_scalar(value)
    if isinstance(choice, int):
        return choice
    reason = "the branch is chosen at run time"
    if value.node is None and value.dtype is DType.BOOL and value.name:
        # One switch often has hundreds of readers, so it is the one that is named.
        reason = f"it chooses between branches; bind it, as in --const {value.name}=false"
        return scope.failure(TFNode(value.name, "input"), reason)
    if switches := _scalar_inputs_behind(value):
        reason += f"; if {switches[0]} is a setting, bind it with --const {switches[0]}=VALUE"
    return scope.failure(node, reason)


def _scalar_inputs_behind(value: Value) -> list[str]:
    """The scalar inputs that a condition is computed from in a step or two."""
    values = [value]
    for _ in range(3):
        values = [
            operand
            for each in values
            if each.rank == 0 and not each.producer(ops.Constant)
            for operand in (each.node.op.operands if each.node else [each])
        ]
    return [each.name for each in values if each.node is None and each.rank == 0 and each.name]


def _switch(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    is_branch = _is_branch_switch(scope.function, node.name)
    state = (yield from _taken(scope, node, port)) if is_branch else None
    if state is DEAD:
        return DEAD
    item = yield scope, node.inputs[0]
    return item if state is None or item is DEAD else Failed(failures_among([state, item]))


def _merge(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    if any(scope.function.op_of(t.node).endswith("NextIteration") for t in node.inputs):
        return (yield from scope.argument(node))
    live = {}
    for index, tensor in enumerate(node.inputs):
        if (item := (yield scope, tensor)) is not DEAD:
            live[index] = item
    if failures := failures_among(live.values()):
        return Failed(failures)
    if len(live) > 1:
        raise UnsupportedError("more than one of its inputs is live")
    for index, item in live.items():
        return scope.b.constant(index, DType.I32) if port else item
    return DEAD


def _conditional(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    choice = yield from _choice(scope, node, node.inputs[0])
    if choice is DEAD:
        return DEAD
    if not isinstance(choice, int):
        items: list[Item] = [choice]
        for tensor in node.inputs[1:]:
            items.append((yield scope, tensor))
        return Failed(failures_among(items))
    inner = enter(scope, node, chosen_function(node, choice), node.inputs[1:])
    return (yield from result_of(inner, port))


def chosen_function(node: TFNode, choice: int) -> str:
    """The branch that an If or a Case takes."""
    if node.op.endswith("Case"):
        branches = node.attributes["branches"]
        return str(branches[_branch(choice, len(branches))])
    return str(node.attributes["then_branch" if choice else "else_branch"])


ROUTES: dict[str, Route] = {
    **dict.fromkeys(SWITCH_OPS, _switch),
    **dict.fromkeys(("Merge", "RefMerge"), _merge),
    **dict.fromkeys(CONDITIONAL_OPS, _conditional),
}
