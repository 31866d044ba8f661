"""The results of a loop: from a Scan if it counts its steps, and otherwise from a While."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from irgraph.errors import ModelError
from irgraph.frontends.tensorflow.control_flow.frames import SourceLoop, read_frame, read_while
from irgraph.frontends.tensorflow.control_flow.scans import run_as_scan
from irgraph.frontends.tensorflow.control_flow.whiles import run_as_while
from irgraph.frontends.tensorflow.model.gates import ENTER_OPS, EXIT_OPS, SWITCH_OPS
from irgraph.frontends.tensorflow.model.nodes import TFNode
from irgraph.frontends.tensorflow.scopes.calls import WHILE_OPS
from irgraph.frontends.tensorflow.scopes.scope import (
    DEAD,
    Failed,
    Item,
    Route,
    Scope,
    Steps,
    failures_among,
)


def _while(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    return _result(scope, node, partial(read_while, scope.walk, node), lambda loop: port)


def _exit(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    nodes = scope.function.nodes
    switch = nodes[scope.function.source_of(node.inputs[0]).node]
    test = nodes[switch.inputs[1].node]
    if switch.op not in SWITCH_OPS or test.op != "LoopCond":
        raise ModelError("it does not end a while loop")
    merge = nodes[switch.inputs[0].node]
    read = partial(read_frame, scope.function, test)
    return _result(scope, test, read, lambda frame: frame.position(merge))


def _result(
    scope: Scope,
    node: TFNode,
    read: Callable[[], SourceLoop],
    which: Callable[[SourceLoop], int | None],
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


def _run(scope: Scope, loop: SourceLoop) -> Steps[Mapping[int, Item]]:
    scope.walk.count_build(scope, loop.node)
    initial = {}
    for position, variable in enumerate(loop.variables):
        if not variable.is_invariant:
            initial[position] = yield scope, variable.initial
    if any(item is DEAD for item in initial.values()):
        return dict.fromkeys(initial, DEAD)
    scanned = yield from run_as_scan(scope, loop, initial)
    if scanned is not None and not failures_among(scanned.values()):
        return scanned
    # A variable may fail either way, and be of no use to any output.
    looped = yield from run_as_while(scope, loop, initial)
    candidates = [looped] if scanned is None else [scanned, looped]
    best = min(candidates, key=lambda results: len(failures_among(results.values())))
    return {at: looped[at] if isinstance(item, Failed) else item for at, item in best.items()}


def _boundary(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    return scope.argument(node)


ROUTES: dict[str, Route] = {
    **dict.fromkeys(WHILE_OPS, _while),
    **dict.fromkeys(EXIT_OPS, _exit),
    **dict.fromkeys(("_Arg", *ENTER_OPS), _boundary),
}
