"""While loops in both forms: a While node with two functions, and a frame of a cyclic graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from irgraph.errors import ModelError, UnsupportedError
from irgraph.frontends.tensorflow.control_flow.branches import SWITCH_OPS
from irgraph.frontends.tensorflow.control_flow.scans import LoopBody
from irgraph.frontends.tensorflow.model.nodes import Function, TensorName, TFNode
from irgraph.frontends.tensorflow.model.records import Stored
from irgraph.frontends.tensorflow.scopes.calls import find_function
from irgraph.frontends.tensorflow.scopes.lists import Collector, TensorList
from irgraph.frontends.tensorflow.scopes.scope import (
    DEAD,
    Failed,
    Item,
    Route,
    Scope,
    Steps,
    failures_among,
)
from irgraph.ir.graph import Origin, Value

ENTER_OPS = ("Enter", "RefEnter")


@dataclass(frozen=True)
class _Variable:
    """A loop variable: its first value outside the loop, and its next one inside."""

    initial: TensorName
    updated: TensorName
    is_invariant: bool


@dataclass(frozen=True)
class _Loop:
    node: TFNode
    variables: Sequence[_Variable]
    test: Function
    condition: TensorName
    body: Function
    position: Callable[[TFNode], int | None]
    """Which variable a node at the loop's boundary stands for."""


def _while(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    def read() -> _Loop:
        test, body = (find_function(scope.walk, node.attributes[key]) for key in ("cond", "body"))
        # A function's arguments are its first nodes.
        variables = [
            _Variable(initial, updated, body.source_of(updated) == TensorName(argument))
            for initial, updated, argument in zip(
                node.inputs, body.returns, list(body.nodes)[: len(node.inputs)], strict=True
            )
        ]
        return _Loop(node, variables, test, test.returns[0], body, lambda n: n.attributes["index"])

    return _result(scope, node, read, lambda loop: port)


def _exit(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    nodes = scope.function.nodes
    switch = nodes[scope.function.source_of(node.inputs[0]).node]
    test = nodes[switch.inputs[1].node]
    if switch.op not in SWITCH_OPS or test.op != "LoopCond":
        raise ModelError("it does not end a while loop")
    merge = nodes[switch.inputs[0].node]
    return _result(scope, test, partial(_frame, scope.function, test), lambda f: f.position(merge))


def _frame(function: Function, test: TFNode) -> _Loop:
    """Each variable goes round Merge, Switch, the body and NextIteration, and comes by an Enter."""
    variables: list[_Variable] = []
    positions = {}
    for switch in function.readers[test.name]:
        merge = function.nodes[switch.inputs[0].node]
        ends = (function.nodes[tensor.node] for tensor in merge.inputs)
        entry, again = sorted(ends, key=lambda node: node.op not in ENTER_OPS)
        is_invariant = function.source_of(again.inputs[0]) == TensorName(switch.name, 1)
        positions[merge.name] = len(variables)
        variables.append(_Variable(entry.inputs[0], again.inputs[0], is_invariant))
    return _Loop(
        test, variables, function, test.inputs[0], function, lambda n: positions.get(n.name)
    )


def _result(
    scope: Scope, node: TFNode, read: Callable[[], _Loop], which: Callable[[_Loop], int | None]
) -> Steps[Item]:
    """The last value of one variable. All of them are worked out when the first is asked for."""
    if node.name not in scope.by_node:
        scope.by_node[node.name] = read(), {}
    loop, results = scope.by_node[node.name]
    position = which(loop)
    if loop.variables[position].is_invariant:
        return (yield scope, loop.variables[position].initial)
    if not results:
        results.update((yield from _run(scope, loop)))
    result: Item = results[position]
    return result


def _run(scope: Scope, loop: _Loop) -> Steps[dict[int, Item]]:
    initial = {}
    for position, variable in enumerate(loop.variables):
        if not variable.is_invariant:
            initial[position] = yield scope, variable.initial
    if any(item is DEAD for item in initial.values()):
        return dict.fromkeys(initial, DEAD)
    body = LoopBody(scope.b)
    current = {position: _carried(scope, body, item) for position, item in initial.items()}

    def argument(node: TFNode) -> Steps[Item]:
        position = loop.position(node)
        if position is not None and position in current:
            return current[position]
        if position is None and node.op not in ENTER_OPS:
            raise UnsupportedError("it belongs to no loop that steps through a sequence")
        outer = node.inputs[0] if position is None else loop.variables[position].initial
        return _captured(body, (yield scope, outer))

    inner = scope.inner(loop.node, loop.body, argument, body.b)
    test = inner if loop.test is loop.body else scope.inner(loop.node, loop.test, argument, body.b)
    condition = inner.operand((yield test, loop.condition))
    updated = {}
    for position in current:
        updated[position] = inner.operand((yield inner, loop.variables[position].updated))
    failures = failures_among([condition, *current.values(), *updated.values()])
    results: dict[int, Item] = dict.fromkeys(current, Failed(failures))
    if not isinstance(condition, Failed):
        scope.b.origin = body.b.origin = Origin(loop.node.name, loop.node.op)
        try:
            results |= _close(body, inner.value(condition), current, updated)
        except UnsupportedError as error:
            return dict.fromkeys(current, scope.failure(loop.node, str(error), failures))
    return results


def _carried(scope: Scope, body: LoopBody, initial: Item) -> Item:
    if isinstance(initial, TensorList):
        return Collector(initial)
    return initial if isinstance(initial, Failed) else body.state(scope.value(initial))


def _captured(body: LoopBody, item: Item) -> Item:
    if isinstance(item, Value):
        return body.b.inside(item)
    if isinstance(item, TensorList):
        return item if item.rows is None else replace(item, rows=body.b.inside(item.rows))
    if item is DEAD or isinstance(item, Stored | Failed):
        return item
    raise UnsupportedError("complex numbers cannot enter a loop")


def _close(
    body: LoopBody, condition: Value, current: dict[int, Item], updated: dict[int, Item]
) -> dict[int, Item]:
    """The results for the variables that did not fail, unless they depend on one that did."""
    states, lists = {}, {}
    for position, before in current.items():
        match before, updated[position]:
            case Value(), Value() as after:
                states[position] = before, after
            case Collector(), Collector() as after if after.before is before.before:
                lists[position] = after
            case (Failed(), _) | (_, Failed()):
                pass
            case _:
                raise UnsupportedError("a list is replaced in each step, not filled")
    results = body.close(condition, dict(states.values()), list(lists.values()))
    return {} if results is None else dict(zip([*states, *lists], results, strict=True))


def _boundary(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    return scope.argument(node)


ROUTES: dict[str, Route] = {
    **dict.fromkeys(("While", "StatelessWhile"), _while),
    **dict.fromkeys(("Exit", "RefExit"), _exit),
    **dict.fromkeys(("_Arg", *ENTER_OPS), _boundary),
}
