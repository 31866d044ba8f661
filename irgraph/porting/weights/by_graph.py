"""The order of each weight, from how the graph uses it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from irgraph import ops
from irgraph.backends.pytorch.layers import TorchLayer, weight_order
from irgraph.ir.graph import Graph, Node
from irgraph.ir.op import Op
from irgraph.ir.tensors import Tensor
from irgraph.porting import names
from irgraph.porting.features import FeatureOrders
from irgraph.porting.layers import (
    as_layers,
    feature_axes,
    label_of,
    loose_weights,
    ported_layer,
)
from irgraph.porting.weights import by_name
from irgraph.porting.weights.entries import Entry

_CALL_WRAPPERS = re.compile(r"(^|(?<=/))(Stateful)?PartitionedCall/")
_OP_NAMES = re.compile(r"/(convolution|depthwise|Conv[23]D|MatMul|FusedBatchNorm(V\d)?)$")


def entries_of(lifted: Graph) -> list[Entry]:
    graph = as_layers(lifted)
    orders = FeatureOrders.of(graph)
    layers = {node: layer for node in graph.walk() if (layer := ported_layer(node, orders))}
    parts = {node: _stored_names(layer) for node, layer in layers.items()}
    claimed = {name for found in parts.values() for name in found}
    separable = names.separable_folders(claimed)
    owners: dict[str, tuple[str, str]] = {}
    entries: list[Entry] = []
    for node, layer in layers.items():
        main_weight = next(iter(parts[node]), "")
        name = _layer_name(node, main_weight, separable)
        if owners.setdefault(name, (layer.kind, main_weight)) != (layer.kind, main_weight):
            name = label_of(node)
        entries += _layer_entries(node, layer, name, orders)
    return entries + _loose_entries(graph, orders, claimed)


def _stored_names(layer: TorchLayer) -> list[str]:
    constants = (tensor.source for tensor in layer.tensors.values() if tensor.source)
    return [name for constant in constants for name in ops.stored_parts(constant)]


def _layer_name(node: Node, main_weight: str, separable: set[str]) -> str:
    folder, leaf = names.split(main_weight)
    if folder in separable:
        return names.joined(folder, leaf.removesuffix("_kernel"))
    if folder and leaf in names.LEAVES:
        return folder
    # In TensorFlow, a layer is a scope that holds both its nodes and its weights.
    label = _CALL_WRAPPERS.sub("", label_of(node))
    pairs = zip(label.split("/"), folder.split("/"), strict=False)
    scope = "/".join(part for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return _OP_NAMES.sub("", scope or label)


def _layer_entries(
    node: Node, layer: TorchLayer, name: str, orders: FeatureOrders
) -> Iterator[Entry]:
    op = node.op
    axes = list(feature_axes(node, layer))
    for role, tensor in layer.tensors.items():
        entry = Entry(names.joined(name, role), name, role, layer.kind, None, tensor.data)
        if tensor.source is None:
            yield entry
            continue
        along = [value for each, _, value in axes if each == role]
        steps = _steps(op, role)
        if any(value in orders.shuffles for value in along):
            steps.append("features to channels first")
        doubt = ""
        if not orders.uncertain.isdisjoint(along):
            doubt = "its features come from an image, in an order that the target's code decides"
        if isinstance(op, ops.GRU) and not op.reset_after:
            doubt = by_name.OLD_GRU
        source = next(iter(ops.stored_parts(tensor.source)), entry.source)
        stored, order = tensor.source.data, ", ".join(steps)
        yield replace(entry, source=source, stored=stored, order=order, doubt=doubt)


def _steps(op: Op, role: str) -> list[str]:
    if isinstance(op, ops.Conv | ops.ConvTranspose | ops.Dense) and role == "weight":
        return [f"{op.weight_layout} -> {weight_order(op)}"]
    steps = ["IO -> OI"] if isinstance(op, ops.Recurrent) and role.startswith("weight") else []
    return [*steps, by_name.GRU_GATES] if isinstance(op, ops.GRU) else steps


def _loose_entries(graph: Graph, orders: FeatureOrders, claimed: set[str]) -> list[Entry]:
    """Weights outside layers, such as position embeddings and normalisations in arithmetic."""
    tensors: dict[str, Tensor] = {}
    doubts: dict[str, str] = {}
    for node, constant in loose_weights(graph):
        for name, tensor in ops.stored_parts(constant).items():
            if name not in claimed:
                tensors[name] = tensor
                if doubt := _doubt(node, tensor, orders):
                    doubts[name] = doubt
    vectors = {name: tensor for name, tensor in tensors.items() if len(tensor.shape) < 2}
    entries = by_name.entries_of(vectors) + [
        Entry(name, names.plain(name), "", "", tensor, tensor)
        for name, tensor in tensors.items()
        if name not in vectors
    ]
    return [replace(entry, doubt=doubts.get(entry.source, "")) for entry in entries]


def _doubt(reader: Node, tensor: Tensor, orders: FeatureOrders) -> str:
    """A weight can stay as it is if the values that it meets have one order in both models."""
    long_axes = sum(size > 1 for size in tensor.shape)
    if long_axes and (reader.result in orders.uncertain or reader.result in orders.shuffles):
        return "it meets a flattened image, but belongs to no layer that the target has"
    is_aligned = isinstance(reader.op, ops.Elementwise | ops.Movement)
    if long_axes > 1 and (not is_aligned or reader.result in orders.images):
        return f"{label_of(reader)} reads it in a way that no layer of the target does"
    return ""
