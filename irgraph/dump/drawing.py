"""What a picture of a graph shows: a box for each input, output and computing node."""

from __future__ import annotations

from typing import NamedTuple

from irgraph.ir.graph import Graph, Node, Value
from irgraph.text.printer import Printer


class Box(NamedTuple):
    kind: str
    """The op's name, "input" or "output"."""
    title: str
    """The source's name for it."""
    node: Node | None
    edges: list[tuple[int, Value]]
    """The values that it reads, each with the box that gives it."""
    constants: list[Value]
    """The operands that have no box of their own."""


def boxes(graph: Graph, printer: Printer) -> list[Box]:
    """In the graph's order. A constant is shown with its readers, unless it is an output."""
    found: list[Box] = []
    place: dict[Value, int] = {}
    for value in graph.inputs:
        place[value] = len(found)
        found.append(Box("input", value.name, None, [], []))
    for node in graph:
        if node.op.operands or any(value.is_output for value in node.results):
            operands = dict.fromkeys(node.op.operands)
            edges = [(place[value], value) for value in operands if value in place]
            constants = [value for value in operands if value not in place]
            place |= dict.fromkeys(node.results, len(found))
            found.append(Box(node.op.mnemonic, _title(node, printer), node, edges, constants))
    for name, value in zip(graph.output_names, graph.outputs, strict=True):
        found.append(Box("output", name, None, [(place[value], value)], []))
    return found


def _title(node: Node, printer: Printer) -> str:
    layer = node.origin.path if node.origin else ""
    return node.result.name or layer or printer.label(node.result)
