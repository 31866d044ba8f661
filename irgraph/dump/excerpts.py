"""The part of a graph around a layer, as a graph of its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from irgraph.errors import UsageError, did_you_mean
from irgraph.ir import dims
from irgraph.ir.graph import Graph, Node, Origin, Value
from irgraph.ir.op import free_sizes
from irgraph.text.printer import Numbering, Printer

_Layer = Origin | str | Node


class Neighbourhood:
    """The source layers within `radius` steps of a named one, chosen on the lifted graph.

    Nodes keep their origins, so the same layers are found after passes have fused or split them.
    """

    def __init__(self, lifted: Graph, name: str, radius: int) -> None:
        neighbours: dict[_Layer, set[_Layer]] = defaultdict(set)
        for node in lifted:
            for source in (value.node for value in node.op.operands):
                if source is not None and source.op.operands:
                    neighbours[_layer(node)].add(_layer(source))
                    neighbours[_layer(source)].add(_layer(node))
        self._layers = frontier = _named(lifted, name)
        while radius and frontier:
            frontier = {other for layer in frontier for other in neighbours[layer]} - self._layers
            self._layers = self._layers | frontier
            radius -= 1

    def excerpt(self, graph: Graph, numbering: Numbering) -> Graph:
        """What enters the part becomes an input, and what leaves it an output."""
        labels = Printer(graph, numbering)
        chosen = {node for node in graph if node.op.operands and _layer(node) in self._layers}
        operands = [value for node in graph if node in chosen for value in node.op.operands]
        constants = {value.node for value in operands if value.node and not value.node.op.operands}
        nodes = [node for node in graph if node in chosen or node in constants]
        inside = {value for node in nodes for value in node.results}
        entering = [value for value in operands if value not in inside]
        entering += [v for v in _size_sources(graph, nodes, entering) if v not in inside]

        def name(value: Value) -> str:
            label = labels.label(value).removeprefix("%")
            return f"value{label}" if not value.name else label if "~" in label else value.name

        part = Graph(graph.name)
        copies = {v: part.add_input(name(v), v.type) for v in dict.fromkeys(entering)}
        for node in nodes:
            types = [value.type for value in node.results]
            twin = part.insert(node.op.map_operands(copies.__getitem__), None, node.origin, types)
            for value, copy in zip(node.results, twin.results, strict=True):
                copies[value], copy.name = copy, value.name
                if value in numbering.values:
                    numbering.values[copy] = numbering.values[value]
        results = (value for node in nodes if node in chosen for value in node.results)
        leaving = [value for value in results if not chosen.issuperset(value.users)]
        part.set_outputs({name(value): copies[value] for value in leaving})
        return part


def _layer(node: Node) -> _Layer:
    return node.origin or node.result.name or node


def _names(node: Node) -> set[str]:
    """A node is found by its values, its layer, or a nested model around that."""
    names = {value.name for value in node.results}
    if node.origin is not None:
        path = (*node.origin.scope, node.origin.name)
        names |= {node.origin.name, *("/".join(path[: end + 1]) for end in range(len(path)))}
    return {each for name in names for each in (name, name.removesuffix(":0"))} - {""}


def _named(graph: Graph, name: str) -> set[_Layer]:
    nodes = [node for node in graph if name in _names(node)]
    for value in graph.inputs:
        if name in (value.name, value.name.removesuffix(":0")):
            nodes += [user for user in value.users if user.results]
    if not nodes:
        known = {*graph.input_names, *(each for node in graph for each in _names(node))}
        hint = did_you_mean(name, sorted(known), "dump-ir shows the names")
        raise UsageError(f"the model has no layer {name}; {hint}")
    return set(map(_layer, nodes))


def _size_sources(graph: Graph, nodes: Iterable[Node], entering: list[Value]) -> list[Value]:
    """The further values that the part needs only to tell its free sizes."""
    given = {size for value in entering for size in value.shape}
    sizes = given | {size for node in nodes for size in free_sizes(node.op)}
    needed = {name for size in sizes for name in dims.symbols(size)}
    return [
        value
        for name, (value, _) in graph.symbol_sources().items()
        if name in needed and dims.symbol(name) not in given
    ]
