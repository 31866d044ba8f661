"""Guessing the inputs and outputs of a graph that has no signature."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from irgraph.frontends.common.traversal import reachable
from irgraph.frontends.tensorflow.files.result_names import RESULT_NAMES
from irgraph.frontends.tensorflow.model.nodes import VARIABLE_OPS, Function, TensorName, TFNode
from irgraph.frontends.tensorflow.walk.placeholders import is_entry, is_training_switch

_BOOKKEEPING = re.compile(
    r"(Resource)?(Sparse)?Apply\w+|Assign\w*|\w*Summary\w*|Save\w*|Restore\w*|Queue[EC]\w+"
    r"|MergeV2Checkpoints|MakeIterator|Assert|NoOp|PrintV2"
)
_OPTIMISER = re.compile(r"(Resource)?(Sparse)?Apply\w+")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
APPLIES_WEIGHTS = re.compile(r"\w*(Conv|MatMul|Gather|Einsum|BiasAdd|BatchNorm)\w*")
_LOOSE_END = re.compile(r"(Ref)?(Switch|Enter|Exit|NextIteration)|_SwitchN|Shape\w*|Size|Rank")


class Outputs(NamedTuple):
    """`are_certain` is False if the tensors are alternatives, not the parts of one result."""

    tensors: list[TensorName]
    are_certain: bool


def data_entries(graph: Function) -> list[TFNode]:
    """The nodes that could be inputs, in the graph's order."""
    nodes = (node for node in graph.nodes.values() if node.name in graph.readers)
    return [node for node in nodes if is_entry(node) and not is_training_switch(node)]


def likely_outputs(graph: Function, inputs: Collection[str] = ()) -> Outputs:
    """What is computed from the given nodes, or else from the graph's own inputs."""
    entries = [node.name for node in data_entries(graph)]
    forward = {
        name: node
        for name, node in graph.nodes.items()
        if not _BOOKKEEPING.fullmatch(node.op) and not _GRADIENT_SCOPE.search(name)
    }
    computed = descendants(graph, inputs or entries, forward)
    is_training = any(
        _OPTIMISER.fullmatch(node.op) or _GRADIENT_SCOPE.search(name)
        for name, node in graph.nodes.items()
    )
    if is_training:
        ends = _predictions(graph, forward, entries, computed)
    else:
        controls = {
            name for node in graph.nodes.values() if node.op != "NoOp" for name in node.controls
        }
        ends = {name for name in computed if name not in graph.readers and name not in controls}
    nodes = [node for name, node in forward.items() if name in ends and _can_be_result(graph, node)]
    # TensorFlow 2 marks each result of a frozen function in this way.
    nodes = [node for node in nodes if re.fullmatch(r"Identity(_\d+)?", node.name)] or nodes
    tensors = [TensorName(node.name, port) for node in nodes for port in range(_result_count(node))]
    return Outputs(tensors, len(tensors) == 1 or (bool(tensors) and not is_training))


def _can_be_result(graph: Function, node: TFNode) -> bool:
    """Building a conditional or a loop leaves loose ends that nobody wants."""
    source = graph.op_of(graph.source_of(TensorName(node.name)).node)
    return not _LOOSE_END.fullmatch(source) or (source == "Exit" and node.op != "Exit")


def _result_count(node: TFNode) -> int:
    if node.op.startswith("TopK"):
        return len(RESULT_NAMES.get(node.op, "values").split())
    types = node.attributes.get("T" if node.op == "IdentityN" else "Tout")
    return len(types) if isinstance(types, tuple) else 1


def _predictions(
    graph: Function, forward: Mapping[str, TFNode], entries: list[str], computed: set[str]
) -> set[str]:
    """The last tensors of a training graph that need the weights but not the labels."""
    variables = [name for name, node in forward.items() if node.op in VARIABLE_OPS]
    learned = descendants(graph, variables, forward)
    weighted = [
        node
        for name, node in forward.items()
        if name in learned and APPLIES_WEIGHTS.fullmatch(node.op)
    ]
    features = ancestors(graph, weighted)
    # One iterator gives both the features and the labels, so it is tensors that are told apart.
    readers_of_labels = [
        reader.name
        for entry in entries
        for reader in graph.readers[entry]
        if any(tensor.node == entry and tensor not in features for tensor in reader.inputs)
    ]
    unlabelled = computed - descendants(graph, readers_of_labels, forward)
    unlabelled = {name for name in unlabelled if graph.op_of(name) not in ("Shape", "Size", "Rank")}
    kept = descendants(graph, [node.name for node in weighted], unlabelled)
    inner = {tensor.node for tensor in ancestors(graph, [graph.nodes[name] for name in kept])}
    # What only feeds an assignment or a summary, such as a moving average, is not a prediction.
    sinks = [node for name, node in forward.items() if name not in graph.readers]
    losses = [node for name, node in forward.items() if name in computed and name not in unlabelled]
    wanted = {tensor.node for tensor in ancestors(graph, losses)} | {node.name for node in sinks}
    return (kept - inner) & wanted


def descendants(graph: Function, roots: Iterable[str], among: Collection[str]) -> set[str]:
    def readers(name: str) -> list[str]:
        return [node.name for node in graph.readers.get(name, ())] if name in among else []

    return {name for name in reachable(roots, readers) if name in among}


def ancestors(graph: Function, nodes: Iterable[TFNode]) -> set[TensorName]:
    def inputs(tensor: TensorName) -> Iterable[TensorName]:
        return graph.nodes[tensor.node].inputs if tensor.node in graph.nodes else ()

    return set(reachable((tensor for node in nodes for tensor in node.inputs), inputs))
