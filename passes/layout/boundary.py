"""The order of the graph's own inputs and outputs."""

from irgraph import Builder, Graph, Pass, Value
from irgraph.ir.axes import channels_first, channels_last, permutation_between


class ChannelsFirstIo(Pass):
    """Take and give images and sequences with their channels first.

    A tensor counts as one if its axes are labelled NTC, NHWC or NDHWC. Others keep their order.
    """

    def run(self, graph: Graph) -> None:
        b = Builder(graph, anchor=next(iter(graph), None))
        for position, old in enumerate(tuple(graph.inputs)):
            if _is_channels_last(old):
                order = channels_first(old.rank)
                graph.add_input(
                    old.name, old.type.permuted(permutation_between(old.type.axes, order))
                )
                graph.inputs[position] = new = graph.inputs.pop()
                restored = b.reorder(new, order, old.type.axes)
                graph.replace(old, restored)
                restored.name = ""
        b = Builder(graph)
        outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
        for name, value in outputs.items():
            if _is_channels_last(value):
                b.origin = value.node.origin if value.node else None
                outputs[name] = b.reorder(value, value.type.axes, channels_first(value.rank))
        graph.set_outputs(outputs)


def _is_channels_last(value: Value) -> bool:
    return 3 <= value.rank <= 5 and value.type.axes == channels_last(value.rank)
