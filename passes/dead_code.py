"""Dead code elimination."""

from irgraph import Graph, Node, Pass, free_sizes
from irgraph.ir.dims import symbols


class RemoveDeadCode(Pass):
    """Remove the nodes that no output depends on."""

    def run(self, graph: Graph) -> None:
        self._sweep(graph, set())

    def _sweep(self, graph: Graph, needed_symbols: set[str]) -> None:
        for node in reversed(graph):
            is_read = any(value.user_count for value in node.results)
            if is_read or needed_symbols.intersection(node.op.defined_symbols):
                needed_symbols.update(_symbols_of(node))
                for region in node.op.regions:
                    self._sweep(region, needed_symbols)
            else:
                graph.erase(node)


def _symbols_of(node: Node) -> set[str]:
    sizes = [*free_sizes(node.op), *(size for value in node.results for size in value.shape)]
    return {name for size in sizes if not isinstance(size, int) for name in symbols(size)}
