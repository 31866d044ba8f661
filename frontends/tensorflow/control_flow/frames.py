"""While loops in both forms: a While node with two functions, and a frame of a cyclic graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.model.gates import ENTER_OPS
from irgraph.frontends.tensorflow.model.nodes import Function, TensorName, TFNode
from irgraph.frontends.tensorflow.scopes.calls import find_function
from irgraph.frontends.tensorflow.scopes.scope import Item, Scope, Steps, Walk
from irgraph.transform.builder import Builder


@dataclass(frozen=True)
class Variable:
    """A loop variable: its first value outside the loop, and its next one inside."""

    initial: TensorName
    updated: TensorName
    is_invariant: bool


@dataclass(frozen=True)
class SourceLoop:
    """A loop as the source has it. Items of the variables that change are held by position."""

    node: TFNode
    variables: Sequence[Variable]
    test: Function
    condition: TensorName
    body: Function
    position: Callable[[TFNode], int | None]
    """Which variable a node at the loop's boundary stands for."""

    def open(
        self, scope: Scope, function: Function, current: Mapping[int, Item], b: Builder
    ) -> Scope:
        """A scope for the test or the body, in which the variables have these items."""

        def argument(node: TFNode) -> Steps[Item]:
            position = self.position(node)
            if position is not None and position in current:
                return current[position]
            if position is None and node.op not in ENTER_OPS:
                raise UnsupportedError("it belongs to no loop that has an end")
            outer = node.inputs[0] if position is None else self.variables[position].initial
            return (yield scope, outer)

        return scope.inner(self.node, function, argument, b)

    def turn(self, inner: Scope, positions: Sequence[int]) -> Steps[dict[int, Item]]:
        """The next items of these variables, from the body's scope."""
        updated = {}
        for position in positions:
            updated[position] = yield inner, self.variables[position].updated
        return updated


def read_while(walk: Walk, node: TFNode) -> SourceLoop:
    test, body = (find_function(walk, node.attributes[key]) for key in ("cond", "body"))
    # A function's arguments are its first nodes.
    variables = [
        Variable(initial, updated, body.source_of(updated) == TensorName(argument))
        for initial, updated, argument in zip(
            node.inputs, body.returns, list(body.nodes)[: len(node.inputs)], strict=True
        )
    ]
    return SourceLoop(node, variables, test, test.returns[0], body, lambda n: n.attributes["index"])


def read_frame(function: Function, test: TFNode) -> SourceLoop:
    """Each variable goes round Merge, Switch, the body and NextIteration, and comes by an Enter."""
    variables: list[Variable] = []
    positions = {}
    for switch in function.readers[test.name]:
        merge = function.nodes[switch.inputs[0].node]
        ends = (function.nodes[tensor.node] for tensor in merge.inputs)
        entry, again = sorted(ends, key=lambda node: node.op not in ENTER_OPS)
        is_invariant = function.source_of(again.inputs[0]) == TensorName(switch.name, 1)
        positions[merge.name] = len(variables)
        variables.append(Variable(entry.inputs[0], again.inputs[0], is_invariant))
    return SourceLoop(
        test, variables, function, test.inputs[0], function, lambda n: positions.get(n.name)
    )
