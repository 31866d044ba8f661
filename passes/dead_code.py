"""Dead code elimination."""

from irgraph import Graph, Pass, remove_dead_code


class RemoveDeadCode(Pass):
    """Remove the nodes that no output depends on."""

    def run(self, graph: Graph) -> None:
        remove_dead_code(graph)
