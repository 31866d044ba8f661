"""Common subexpression elimination."""

from collections.abc import Hashable

from irgraph import Graph, Node, Pass, ops

# Larger constants are not loaded just to be compared.
_COMPARED_ELEMENTS = 1 << 12


class MergeDuplicates(Pass):
    """Compute only once what is computed twice from the same operands."""

    def run(self, graph: Graph) -> None:
        first_of: dict[Hashable, Node] = {}
        for node in graph:
            for region in node.op.regions:
                self.run(region)
            first = first_of.setdefault(_signature(node), node)
            if first is not node:
                for duplicate, original in zip(node.results, first.results, strict=True):
                    graph.replace(duplicate, original)
                graph.erase(node)


def _signature(node: Node) -> Hashable:
    op, labels = node.op, tuple(value.type.axes for value in node.results)
    if isinstance(op, ops.TrainingNoise | ops.Random):
        return node  # Each draws its own numbers.
    if not isinstance(op, ops.Constant):
        return op, labels
    # Two weights stay two even if they are equal today: training will part them.
    data = op.data.content() if op.data.size <= _COMPARED_ELEMENTS else op.data.identity
    return node.result.type, op.weight or tuple(ops.stored_parts(op)), data
