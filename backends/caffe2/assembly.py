"""From a graph to a net whose inputs and outputs have the graph's names."""

from __future__ import annotations

from irgraph.backends.caffe2.emitter import Emitter
from irgraph.backends.caffe2.net import Blob, Net
from irgraph.ir.graph import Graph


def assemble(graph: Graph) -> Net:
    inputs = {value.name: Blob(value.name, value.type) for value in graph.inputs}
    e = Emitter(graph, list(inputs.values()))
    named = set(inputs.values())
    outputs: dict[str, Blob] = {}
    for name, blob in zip(graph.output_names, e.emit_graph(), strict=True):
        if blob is not inputs.get(name):
            if blob in named or blob.data is not None:
                blob = e.op("Copy", blob)
            named.add(blob)
        outputs[name] = blob
    for name, blob in outputs.items():
        # A blob has one name, so an output that is named like an input replaces it, at the end.
        if inputs.get(name, blob) is not blob:
            outputs[name] = e.op("Copy", blob)
        outputs[name].name = name
    net = Net(graph.name, list(inputs.values()), e.operators, list(outputs.values()))
    net.defaults = {inputs[name]: state.initial for name, state in graph.states.items()}
    net.remove_unused_operators()
    return net
