"""The layers of a source graph, with their tensors as PyTorch keeps them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from irgraph import ops
from irgraph.backends.pytorch.layers import TorchLayer, torch_layer
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array
from irgraph.passes.dead_code import RemoveDeadCode
from irgraph.passes.pad_folding import fold_padding
from irgraph.passes.raising.batch_norm import raise_batch_norm
from irgraph.passes.standard import forming_passes
from irgraph.pipelines import Pipeline
from irgraph.porting.features import FeatureOrders
from irgraph.transform.labelling import label_operands


def as_layers(lifted: Graph) -> Graph:
    """A copy in which each layer is one op. No weight is folded into another."""
    graph = lifted.copy()
    Pipeline([*forming_passes(), raise_batch_norm, fold_padding, RemoveDeadCode()]).run(graph)
    label_operands(graph)
    return graph


def label_of(node: Node) -> str:
    return node.origin.path if node.origin else node.result.name or node.op.mnemonic


def ported_layer(node: Node, orders: FeatureOrders) -> TorchLayer | None:
    """The node as a PyTorch layer in a model whose flattened features are in these orders."""
    layer = torch_layer(node.op)
    if layer is None:
        return None
    tensors = dict(layer.tensors)
    for role, axis, value in feature_axes(node, layer):
        if (shuffle := orders.shuffles.get(value)) is not None:
            tensors[role] = replace(tensors[role], data=taken(tensors[role].data, axis, shuffle))
    return replace(layer, tensors=tensors)


def feature_axes(node: Node, layer: TorchLayer) -> Iterator[tuple[str, int, Value]]:
    """Each (tensor, axis) of a layer that runs along the last axis of a value, and that value."""
    op = node.op
    if isinstance(op, ops.Dense | ops.Recurrent):
        yield next(iter(layer.tensors)), 1, op.x
    if not isinstance(op, ops.Recurrent | ops.Spatial | ops.Gather):
        for role, tensor in layer.tensors.items():
            if tensor.data.shape[:1] == node.result.shape[-1:]:
                yield role, 0, node.result


def taken(tensor: Tensor, axis: int, places: Array | Sequence[int]) -> Tensor:
    """These places on one axis of a tensor. Nothing is loaded yet."""
    shape = [len(places) if each == axis else size for each, size in enumerate(tensor.shape)]
    return Tensor(tensor.dtype, shape, lambda: tensor.load().take(places, axis))


def loose_weights(graph: Graph) -> Iterator[tuple[Node, ops.Constant]]:
    """The constants that stem from weights but belong to no layer, each with its reader."""
    for node in graph.walk():
        layer = torch_layer(node.op)
        owned = [tensor.source for tensor in layer.tensors.values()] if layer else []
        for value in node.op.operands:
            constant = value.producer(ops.Constant)
            if constant and constant not in owned and ops.stored_parts(constant):
                yield node, constant
