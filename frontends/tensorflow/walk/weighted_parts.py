"""Cutting off what a graph does before its first weight and after its last."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from irgraph.frontends.tensorflow.model.nodes import VARIABLE_OPS, Function, TensorName, TFNode
from irgraph.frontends.tensorflow.model.records import TFModel
from irgraph.frontends.tensorflow.walk.candidates import APPLIES_WEIGHTS, ancestors, descendants
from irgraph.frontends.tensorflow.walk.placeholders import declared_type
from irgraph.ir.dims import Dim
from irgraph.ir.tensors import Tensor
from irgraph.options import LoadOptions, ShapeSpec

_AFFINE = frozenset({"Add", "AddV2", "Sub", "Mul", "RealDiv"})


def weighted_parts(model: TFModel, options: LoadOptions) -> list[LoadOptions]:
    """The graph up to its last layers, and then also from its first."""
    graph, nodes = model.graph, model.graph.nodes
    sources = [name for name, node in nodes.items() if not node.inputs and not _is_stored(node)]
    computed = descendants(graph, sources, nodes)
    wanted = [TensorName.parse(name).node for name in options.outputs]
    if wanted and set(wanted) <= set(nodes):
        computed &= {*wanted, *_before(graph, wanted)}
    elif wanted:
        return []
    layers = _layers(graph, computed)
    earlier = _before(graph, layers)
    readers = (reader.name for name in layers for reader in graph.readers.get(name, ()))
    later = descendants(graph, readers, nodes)
    outputs = tuple(name for name in nodes if name in layers and name not in earlier)
    inputs = {
        str(tensor): _shape(model, node, tensor)
        for node in nodes.values()
        if node.name in layers and node.name not in later
        for tensor in node.inputs
        if tensor.node in computed
    }
    headless = replace(options, outputs=outputs)
    return [headless, replace(headless, inputs=inputs)] if layers else []


def _is_stored(node: TFNode) -> bool:
    """A string constant is data, such as an encoded picture."""
    return node.op in VARIABLE_OPS or isinstance(node.attributes.get("value"), Tensor)


def _before(graph: Function, names: Iterable[str]) -> set[str]:
    return {tensor.node for tensor in ancestors(graph, [graph.nodes[name] for name in names])}


def _layers(graph: Function, computed: set[str]) -> set[str]:
    """The nodes that apply a weight to data."""
    nodes = graph.nodes
    stored = nodes.keys() - computed
    variables = [n for n in stored if nodes[n].op in VARIABLE_OPS or f"{n}/read" in nodes]
    learned = descendants(graph, variables, stored)
    floats = (
        n
        for n in stored
        if isinstance(t := nodes[n].attributes.get("value"), Tensor) and t.dtype.is_float
    )
    numbers = descendants(graph, floats, stored)

    def reads(name: str, among: set[str]) -> bool:
        return any(tensor.node in among for tensor in nodes[name].inputs)

    layers = [
        name
        for name in computed
        if reads(name, learned)
        or (APPLIES_WEIGHTS.fullmatch(nodes[name].op) and reads(name, numbers))
    ]
    # Freezing can leave a bias or a normalisation as plain arithmetic after its layer.
    affine = {name for name in computed if nodes[name].op in _AFFINE and reads(name, numbers)}
    return descendants(graph, layers, {*layers, *affine})


def _shape(model: TFModel, layer: TFNode, data: TensorName) -> ShapeSpec | None:
    """What the graph declares, or else what the layer's kernel implies."""
    graph = model.graph
    declared = declared_type(graph, graph.nodes[data.node], data.port, model.producer)
    if declared.shape is not None or len(layer.inputs) < 2:
        return None
    if "Gather" in layer.op:
        return None, None
    source = graph.nodes[graph.source_of(layer.inputs[1]).node]
    while source.op == "ReadVariableOp" or source.op.startswith("FakeQuant"):
        source = graph.nodes[graph.source_of(source.inputs[0]).node]
    variable = model.variables.get(source.name)
    kernel = variable.tensor if variable else source.attributes.get("value")
    return implied_shape(layer, kernel.shape) if isinstance(kernel, Tensor) else None


def implied_shape(layer: TFNode, kernel: Sequence[Dim]) -> list[int | None] | None:
    """That of the data which a convolution or a matrix product reads, from its kernel's."""
    if len(kernel) < 2:
        return None
    is_transposed = layer.attributes.get("transpose_b") or layer.attributes.get("adj_y")
    channels = kernel[-1 if is_transposed else -2]
    shape: list[int | None] = [None] * len(kernel)
    is_first = str(layer.attributes.get("data_format", "")).startswith("NC")
    shape[1 if is_first else -1] = channels if isinstance(channels, int) else None
    return shape
