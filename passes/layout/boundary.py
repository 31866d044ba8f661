"""The order of the graph's own inputs and outputs."""

from dataclasses import replace

import numpy as np

from irgraph import Builder, DType, Graph, Pass, Tensor, TensorType, Value, ops
from irgraph.ir.axes import channels_first, channels_last


class ChannelsFirstIo(Pass):
    """Take and give images and sequences with their channels first.

    They are the float and uint8 tensors of 3 to 5 axes, and any that is labelled as one. The
    channels are last unless labels say otherwise, or the model's own layers have them first.
    """

    def run(self, graph: Graph) -> None:
        by_default = not any(
            order.startswith("NC") and len(order) > 2
            for node in graph
            for order in node.op.required_axes().values()
        )
        b = Builder(graph, anchor=next(iter(graph), None))
        moved = set()
        for position, old in enumerate(tuple(graph.inputs)):
            if _is_channels_last(old, by_default):
                moved.add(old.name)
                first, last = channels_first(old.rank), channels_last(old.rank)
                shape = (old.shape[0], old.shape[-1], *old.shape[1:-1])
                graph.add_input(old.name, TensorType(old.dtype, shape, first))
                graph.inputs[position] = new = graph.inputs.pop()
                restored = _labelled(b, b.reorder(new, first, last), old.type.axes)
                graph.replace(old, restored)
                restored.name = ""
                if state := graph.states.get(old.name):
                    graph.states[old.name] = replace(state, initial=_channels_first(state.initial))
        b = Builder(graph)
        outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
        # A state comes out in the order in which it goes in again.
        fed_back = {state.output: name in moved for name, state in graph.states.items()}
        for name, value in outputs.items():
            if fed_back.get(name, _is_channels_last(value, by_default)):
                b.origin = value.node.origin if value.node else None
                last = channels_last(value.rank)
                outputs[name] = b.reorder(
                    _labelled(b, value, last), last, channels_first(len(last))
                )
        graph.set_outputs(outputs)


def _channels_first(data: Tensor) -> Tensor:
    shape = (data.shape[0], data.shape[-1], *data.shape[1:-1])
    return Tensor(data.dtype, shape, lambda: np.moveaxis(data.load(), -1, 1))


def _labelled(b: Builder, x: Value, order: str) -> Value:
    return x if x.type.axes == order else b.emit(ops.Relabel(x, order))


def _is_channels_last(value: Value, by_default: bool) -> bool:
    axes = value.type.axes
    if not 3 <= value.rank <= 5 or "C" in axes[:-1] or "N" in axes[1:]:
        return False
    is_signal = value.dtype.is_float or value.dtype is DType.U8
    return axes.endswith("C") or (by_default and is_signal)
