"""Variables that the model assigns. Each that the outputs depend on is an input and an output."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from irgraph.frontends.tensorflow.model.nodes import TFNode
from irgraph.frontends.tensorflow.model.records import Stored, TFModel
from irgraph.frontends.tensorflow.scopes.scope import Failed, Item, Scope
from irgraph.frontends.tensorflow.walk.walker import resolve
from irgraph.ir import dims
from irgraph.ir.graph import Graph, State, Value
from irgraph.ir.types import TensorType
from irgraph.ops.regions import needed_inputs


def state_names(model: TFModel, node: str) -> tuple[str, str]:
    """The input and the output for a variable, such as "lstm/h" and "lstm/next_h"."""
    signature = model.signature
    taken = {*signature.inputs, *signature.outputs} if signature else set()
    layer, slash, role = model.variables[node].name.rpartition("/")
    while not taken.isdisjoint(names := (f"{layer}{slash}{role}", f"{layer}{slash}next_{role}")):
        role += "_state"
    return names


class States:
    """The states of one lifting, by the names of their variables' nodes."""

    def __init__(self, model: TFModel, graph: Graph) -> None:
        self._model = model
        self._graph = graph
        self._first: dict[str, Value] = {}
        self._last: dict[str, Value | Failed] = {}

    def read(self, node: TFNode) -> Value:
        """What a variable holds as a call begins."""
        if node.name not in self._first:
            initial = self._model.variables[node.name].tensor
            shape = [
                dims.symbol(self._graph.fresh_symbol("state"))
                if size == 0 or (node.name, axis) in self._model.varying
                else size
                for axis, size in enumerate(initial.shape)
            ]
            name = state_names(self._model, node.name)[0]
            self._first[node.name] = self._graph.add_input(name, TensorType(initial.dtype, shape))
        return self._first[node.name]

    def follow(self, root: Scope, results: Iterable[Item]) -> list[Failed]:
        """Work out the next value of each state that the results depend on, in any later call."""
        wanted = [item for item in results if isinstance(item, Value)]
        while fresh := [name for name in self._needed(wanted) if name not in self._last]:
            for name in fresh:
                self._last[name] = last = self._next_value(root, name)
                wanted += [last] if isinstance(last, Value) else []
        return [last for last in self._last.values() if isinstance(last, Failed)]

    def revised(self, root: Scope) -> TFModel | None:
        """The model to lift instead, if a variable turns out to change its sizes, or not to change.

        One that is assigned only in branches that are not taken is a constant, and can be folded.
        """
        updates, varying = dict(self._model.updates), set(self._model.varying)
        for name, first in list(self._first.items()):
            last = resolve(root, updates[name])
            if last is first:
                del updates[name]
            elif isinstance(last, Value | Stored):
                sizes = enumerate(zip(first.shape, root.value(last).shape, strict=False))
                varying |= {(name, axis) for axis, (a, b) in sizes if isinstance(a, int) and a != b}
        if updates == self._model.updates and varying == self._model.varying:
            return None
        return replace(self._model, updates=updates, varying=frozenset(varying))

    def changing(self) -> Iterator[tuple[tuple[str, str], Value]]:
        """The names of each state that has been followed, and its input."""
        for node in self._model.variables:
            if node in self._last and self._last[node] is not self._first[node]:
                yield state_names(self._model, node), self._first[node]

    def declare(self) -> None:
        """Put the states after the graph's own inputs and outputs, and drop those never needed."""
        graph = self._graph
        graph.inputs = [value for value in graph.inputs if value not in self._first.values()]
        outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
        for node, variable in self._model.variables.items():
            if isinstance(last := self._last.get(node), Value):
                name, output = state_names(self._model, node)
                graph.inputs.append(self._first[node])
                graph.states[name], outputs[output] = State(variable.tensor, output), last
        graph.set_outputs(outputs)

    def _needed(self, wanted: list[Value]) -> list[str]:
        if not self._first:
            return []
        is_needed = dict(
            zip(self._graph.inputs, needed_inputs(self._graph, wanted, {}), strict=True)
        )
        return [name for name, value in self._first.items() if is_needed[value]]

    def _next_value(self, root: Scope, name: str) -> Value | Failed:
        item, first = resolve(root, self._model.updates[name]), self._first[name]
        if isinstance(item, Failed):
            return item
        last = root.value(item)
        if first.type.with_axes("").agrees_with(last.type):
            return last
        return root.failure(
            root.function.nodes[name], f"it changes from {first.type} to {last.type}"
        )
