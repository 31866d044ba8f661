"""Dropout that a graph has only in training: kept as the op `Dropout`, or else noted as lost.

It lies in the branch of a conditional or a select that is not taken, or in a function that a
SavedModel holds for training. That code is lifted apart, into a graph that is only looked at.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from irgraph import ops
from irgraph.errors import IRGraphError
from irgraph.frontends.common.traversal import reachable
from irgraph.frontends.tensorflow.model.nodes import RANDOM_OP, Draw, Function, TensorName, TFNode
from irgraph.frontends.tensorflow.model.records import Stored
from irgraph.frontends.tensorflow.scopes.calls import branches_of, callees
from irgraph.frontends.tensorflow.scopes.scope import (
    DEAD,
    Draws,
    Failed,
    Item,
    Scope,
    Walk,
)
from irgraph.frontends.tensorflow.walk.dropout_formula import MOST_NODES, as_dropout, is_noisy
from irgraph.frontends.tensorflow.walk.training_functions import draws_in_training, unused_draws
from irgraph.ir.graph import Graph, Value
from irgraph.ir.tensors import Tensor
from irgraph.transform.builder import Builder

Resolver: TypeAlias = Callable[[Scope, TensorName], Item]

_NO_RATE = "dropout whose rate is not in the graph"
_OTHER_NOISE = "dropout or noise"
_SEEDS = "any dropout or noise, of which the file has only the seeds"
_UNTRACED = "what the function does when this argument is true"
_SWITCHED_OFF = re.compile(r"(?i)(^|/)dropout[^/]*/Identity$")


def with_dropout(scope: Scope, node: TFNode, port: int, item: Item, resolve: Resolver) -> Item:
    """A node's result at inference, followed by the dropout that it has in training, if any."""
    if node.op not in _SEARCHES or not isinstance(item, Value) or scope.walk.draws.is_trial:
        return item
    dropout = _SEARCHES[node.op](_Trial(scope, item, resolve), node, port)
    return scope.b.emit(dropout) if dropout else item


def note_lost_dropout(walk: Walk) -> None:
    """What the model shows of its training, and was not kept."""
    for name in (*unused_draws(walk), *walk.model.noisy_parts):
        walk.graph.training.lose(_OTHER_NOISE, name)
    conditionals = {path[:at] for path in walk.draws.kept for at, c in enumerate(path) if c == "/"}
    for name in walk.draws.without_rate:
        if name not in conditionals:
            walk.graph.training.lose(_NO_RATE, name)
    if walk.model.training_argument:
        walk.graph.training.lose(_UNTRACED, walk.model.training_argument)
    # Keras 3 exports no function for training, but does save the seeds that one would use.
    for name in walk.model.graph.nodes if walk.model.format == "SavedModel" else ():
        if name.endswith("/seed_generator_state") and name not in walk.model.updates:
            walk.graph.training.lose(_SEEDS, name.rpartition("/")[0])


def _from_branch(trial: _Trial, node: TFNode, port: int) -> ops.Dropout | None:
    scope = trial.scope
    if node.op == "Merge":
        gate = scope.walk.gates(scope.function).deciding(node)
        condition = gate.condition if gate and gate.is_boolean else None
    else:
        condition = node.inputs[0]
    if condition is None or condition in scope.assumed:
        return None
    decided = scope.operand(scope.items.get(condition))
    is_true = ops.constant_scalar(decided) if isinstance(decided, Value) else None
    if is_true is None or not (draws := _draws_beside(scope, node, condition, bool(is_true))):
        return None
    given = {condition: Stored("", Tensor.of(not is_true)), **trial.known_before(node, condition)}
    dropout = trial.run(scope.function, TensorName(node.name, port), given)
    # An If comes here once for each of its results.
    kept, is_kept = scope.walk.draws.kept, bool(dropout) and len(draws) == 1
    kept.update((name, is_kept or kept.get(name, False)) for name in draws)
    return dropout


def _draws_beside(scope: Scope, node: TFNode, condition: TensorName, taken: bool) -> list[str]:
    """The random nodes of the other branch."""
    function, library = scope.function, scope.walk.model.library
    if node.op != "Merge":
        functions = reachable(
            [branches_of(node)[not taken]],
            lambda name: (f for n in _nodes(library, name) for f in callees(n, library)),
        )
        inner = (each for name in functions for each in _nodes(library, name))
        return [f"{scope.prefix}{node.name}/{n.name}" for n in inner if RANDOM_OP.fullmatch(n.op)]
    gates = scope.walk.gates(function)

    def untaken(tensors: Iterable[TensorName]) -> Iterable[str]:
        skipped = (each for each in tensors if scope.items.get(each, DEAD) is DEAD)
        return (each.node for each in skipped if gates.depends_on(each, condition))

    names = reachable(untaken(node.inputs), lambda name: untaken(function.nodes[name].inputs))
    return [scope.prefix + name for name in names if RANDOM_OP.fullmatch(function.op_of(name))]


def _nodes(library: Mapping[str, Function], name: str) -> Iterable[TFNode]:
    return library[name].nodes.values() if name in library else ()


def _from_select(trial: _Trial, node: TFNode, port: int) -> ops.Dropout | None:
    """Both sides of a select have been lifted already."""
    scope = trial.scope
    condition, x, y = (scope.operand(scope.items.get(tensor)) for tensor in node.inputs)
    is_true = ops.constant_scalar(condition) if isinstance(condition, Value) else None
    if is_true is None or not (isinstance(x, Value) and isinstance(y, Value)):
        return None
    taken, other = (x, y) if is_true else (y, x)
    found = as_dropout(other, taken) if other.shape == trial.x.shape else None
    if is_noisy(other, since=taken):
        scope.walk.draws.kept[scope.prefix + node.name] = bool(found)
    return ops.Dropout(trial.x, *found) if found else None


def _from_training_function(trial: _Trial, node: TFNode, port: int) -> ops.Dropout | None:
    """At inference, a dropout layer leaves an Identity under its name."""
    layer, _, leaf = node.name.rpartition("/")
    if not (layer and leaf.startswith("Identity")):
        return None
    walk = trial.scope.walk
    draws = draws_in_training(walk, layer.partition("/")[0])
    if draws is None and _SWITCHED_OFF.search(node.name):
        walk.draws.without_rate.append(layer)
    own = [draw for draw in draws or () if draw.layer == layer]
    found = {_in_layer(trial, draw) for draw in own}
    if len(found) != 1 or None in found:
        return None
    walk.draws.kept.update((draw.path, True) for draw in own)
    return found.pop()


def _in_layer(trial: _Trial, draw: Draw) -> ops.Dropout | None:
    """The layer is those nodes whose names start alike. It must read one tensor, and give one."""
    nodes = draw.function.nodes.values()
    inside = {n.name: n for n in nodes if n.name.startswith(draw.prefix) and n.op != "_Arg"}
    read = {tensor for node in inside.values() for tensor in node.inputs}
    outside = (tensor for node in nodes if node.name not in inside for tensor in node.inputs)
    results = {tensor for tensor in (*outside, *draw.function.returns) if tensor.node in inside}
    entries = [tensor for tensor in read if tensor.node not in inside]
    if len(entries) != 1 or len(results) != 1:
        return None
    return trial.run(draw.function, results.pop(), {entries[0]: trial.x})


class _Trial:
    """Lifts what training does to `x`, and leaves no trace in the real graph."""

    def __init__(self, scope: Scope, x: Value, resolve: Resolver) -> None:
        self.scope = scope
        self.x = x
        self._resolve = resolve

    def known_before(self, node: TFNode, condition: TensorName) -> dict[TensorName, Item]:
        """The nearest tensors outside the conditional that have been worked out."""
        function, known = self.scope.function, dict[TensorName, Item]()
        gates, pending = self.scope.walk.gates(function), list(node.inputs)
        for tensor in pending:
            item = self.scope.items.get(tensor)
            if function.source_of(tensor) == function.source_of(condition):
                continue
            if isinstance(item, Value | Stored) and not gates.depends_on(tensor, condition):
                known[tensor] = item
            elif tensor.node in function.nodes and len(pending) < MOST_NODES:
                pending += (t for t in function.nodes[tensor.node].inputs if t not in pending)
        return known

    def run(
        self, function: Function, result: TensorName, given: Mapping[TensorName, Item]
    ) -> ops.Dropout | None:
        x, real = self.x, self.scope.walk
        # A mask that a recurrent layer draws once, or anything in its loop, is part of that layer.
        is_ones = ops.all_constant(x) or x.producer(ops.BroadcastTo)
        if is_ones or not x.dtype.is_float or self.scope.b.graph is not real.graph:
            return None
        graph = Graph()
        walk = Walk(
            real.model, graph, lambda *_: Failed(), lambda _: Failed(), draws=Draws(is_trial=True)
        )
        scope, twins = Scope(walk, function, Builder(graph, relabel=True)), dict[Value, Item]()
        for tensor, item in given.items():
            if isinstance(item, Value) and item not in twins:
                data = ops.constant_tensor(item)
                twins[item] = Stored("", data) if data else graph.add_input(str(tensor), item.type)
            scope.items[tensor] = twins[item] if isinstance(item, Value) else item
        try:
            y = self._resolve(scope, result)
        except IRGraphError:
            return None
        found = as_dropout(y, twins.get(x)) if isinstance(y, Value) else None
        return ops.Dropout(x, *found) if found else None


_SEARCHES = {
    "Identity": _from_training_function,
    **dict.fromkeys(("Merge", "If", "StatelessIf"), _from_branch),
    **dict.fromkeys(("Select", "SelectV2"), _from_select),
}
