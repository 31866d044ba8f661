"""Models that change their own variables as they run. A compiled model would forget the change."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from irgraph.frontends.tensorflow.control_flow.branches import (
    CONDITIONAL_OPS,
    SWITCH_OPS,
    chosen_function,
)
from irgraph.frontends.tensorflow.control_flow.loops import ENTER_OPS
from irgraph.frontends.tensorflow.model.nodes import VARIABLE_OPS, Function, TensorName, TFNode
from irgraph.frontends.tensorflow.model.records import Stored
from irgraph.frontends.tensorflow.scopes.calls import callee_name, callees, enter, find_function
from irgraph.frontends.tensorflow.scopes.scope import (
    DEAD,
    Failed,
    Item,
    Scope,
    Steps,
    Walk,
)
from irgraph.frontends.tensorflow.walk.walker import resolve
from irgraph.ir.graph import Value
from irgraph.transform.sizes import known_scalar

_WRITE = re.compile(r"Assign\w*|(Resource)?Scatter(Nd)?[A-MO-Z]\w+|\w*StridedSliceAssign")
_HANDLE_OPS = {*VARIABLE_OPS, "Placeholder", "_Arg"}
_GATE_OPS = {*SWITCH_OPS, *ENTER_OPS}


class _Branch(NamedTuple):
    """One function of an If or Case whose results nobody asked for."""

    scope: Scope
    node: TFNode
    name: str

    def may_run(self) -> bool:
        item = resolve(self.scope, self.node.inputs[0])
        known = known_scalar(self.scope.value(item)) if isinstance(item, Value | Stored) else None
        if isinstance(known, int):
            return chosen_function(self.node, known) == self.name
        return item is not DEAD


class _Effect(NamedTuple):
    scope: Scope
    node: TFNode
    within: tuple[_Branch, ...] = ()


def dropped_state(walk: Walk) -> Iterator[Failed]:
    """The writes to variables that the outputs read.

    Conditions are worked out only around such a write, since that may ask for further inputs.
    """
    reached = set(walk.reached)
    for scope, node, within in _side_effects(walk):
        if not (_WRITE.fullmatch(node.op) and node.inputs):
            continue
        *gates, handle = _gates_and_source(scope.function, node.inputs[0])
        is_handle = scope.function.op_of(handle.node) in _HANDLE_OPS
        variable = resolve(scope, handle) if is_handle else None
        if (
            isinstance(variable, Stored)
            and variable in reached
            and all(branch.may_run() for branch in within)
            and all(resolve(scope, gate) is not DEAD for gate in gates)
        ):
            reason = f"it changes {variable.name}, but a compiled model keeps no state"
            yield scope.failure(node, reason)


def _gates_and_source(function: Function, tensor: TensorName) -> list[TensorName]:
    """A tensor as it enters each branch and loop, innermost first, and then as it is outside."""
    trail: dict[TensorName, None] = {}
    while (tensor := function.source_of(tensor)) not in trail:
        trail[tensor] = None
        if function.op_of(tensor.node) in _GATE_OPS and function.nodes[tensor.node].inputs:
            tensor = function.nodes[tensor.node].inputs[0]
    return list(trail)


def _side_effects(walk: Walk) -> Iterator[_Effect]:
    """A function runs all its nodes. The graph runs those to which control edges lead."""
    pending = []
    for scope in walk.entered:
        nodes = scope.function.nodes
        live = [tensor.node for tensor, item in scope.items.items() if item is not DEAD]
        controls = (name for each in live for name in nodes[each].controls)
        names = (*live, *controls) if scope.function is walk.model.graph else nodes
        pending += [_Effect(scope, nodes[name]) for name in names if name in nodes]
    known = {(scope, tensor.node) for scope in walk.entered for tensor in scope.items}
    seen = set()
    for effect in pending:
        scope, node, _ = effect
        if (scope, node) in seen:
            continue
        seen.add((scope, node))
        yield effect
        pending += _inside(effect)
        is_unworked = node.op == "NoOp" or (scope, node.name) not in known
        if scope.function is walk.model.graph and is_unworked:
            nodes = scope.function.nodes
            pending += [_Effect(scope, nodes[name]) for name in node.sources if name in nodes]


def _inside(effect: _Effect) -> Iterator[_Effect]:
    """The nodes of the functions that a node runs."""
    scope, node, within = effect
    library = scope.walk.model.library
    is_conditional = node.op in CONDITIONAL_OPS
    if is_conditional and not node.inputs:
        return
    for name in callees(node, library):
        if callee_name(node, library):
            inner = enter(scope, node, name, node.inputs)
        else:
            inner = _unworked_scope(scope, node, name)
        around = (*within, _Branch(scope, node, name)) if is_conditional else within
        yield from (_Effect(inner, each, around) for each in inner.function.nodes.values())


def _unworked_scope(scope: Scope, node: TFNode, name: str) -> Scope:
    """A branch, or a loop's function. Of what a loop carries, only variables are known."""
    variables = scope.walk.model.variables.values()

    def argument(parameter: TFNode) -> Steps[Item]:
        index = parameter.attributes["index"]
        if node.op in CONDITIONAL_OPS:
            return (yield scope, node.inputs[index + 1])
        item = yield scope, node.inputs[index]
        body = find_function(scope.walk, node.attributes["body"])
        is_invariant = body.source_of(body.returns[index]) == TensorName(list(body.nodes)[index])
        return item if is_invariant or item in variables else Failed()

    return scope.inner(node, find_function(scope.walk, name), argument)
