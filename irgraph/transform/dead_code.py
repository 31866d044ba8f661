"""Removing what the outputs do not need: nodes, and the unused variables of loops."""

from __future__ import annotations

from irgraph.ir.graph import Graph, Node
from irgraph.ops.regions import symbols_in, symbols_used


def remove_dead_code(graph: Graph) -> None:
    """Erase every node that no output depends on, inside regions too."""
    has_symbols = any(node.op.defined_symbols for node in graph.walk())
    _sweep(graph, set() if has_symbols else None)


def _sweep(graph: Graph, needed_symbols: set[str] | None) -> None:
    """Other nodes use a data-dependent size by name, which no use count shows."""
    for node in reversed(graph):
        used = [value.user_count > 0 for value in node.results]
        if needed_symbols and node.op.defined_symbols:
            used = [use or _defines_any(node, at, needed_symbols) for at, use in enumerate(used)]
        if not any(used):
            graph.erase(node)
            continue
        if trimmed := node.op.trimmed(used):
            node = _replace(graph, node, graph.insert(trimmed[0], node, node.origin), trimmed[1])
        if needed_symbols is not None:
            needed_symbols.update(symbols_used(node))
        for region in node.op.regions:
            _sweep(region, needed_symbols)


def _defines_any(node: Node, index: int, symbols: set[str]) -> bool:
    in_shape = symbols_in([node.results[index].shape])
    return bool(in_shape & symbols & set(node.op.defined_symbols))


def _replace(graph: Graph, old: Node, new: Node, kept: list[int]) -> Node:
    for index, value in zip(kept, new.results, strict=True):
        graph.replace(old.results[index], value)
    graph.erase(old)
    return new
