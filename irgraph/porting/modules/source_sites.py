"""The source's side of a port: its layers, and its numbers on the example inputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from irgraph import ops
from irgraph.backends.pytorch.layers import torch_layer
from irgraph.errors import RunError
from irgraph.ir.axes import channels_first, channels_last, permutation_between
from irgraph.ir.evaluation import bind_inputs, trace
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.op import Op
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array
from irgraph.porting import names
from irgraph.porting.layers import label_of, loose_weights
from irgraph.porting.modules.sites import Flow, Site

Layout: TypeAlias = tuple[int, ...]
"""For each axis of one of the source's inputs, that of the module's."""


@dataclass(eq=False)
class SourceSite(Site):
    node: Node

    @property
    def heads(self) -> list[int]:
        """The numbers of equal runs into which its outputs are reshaped."""
        users, outputs = self.node.result.users, self.shape[0]
        shapes = (user.result.shape for user in users if isinstance(user.op, ops.Reshape))
        sizes = (size for shape in shapes for size in shape[-1:] if isinstance(size, int))
        return [outputs // size for size in sizes if size and outputs % size == 0]


@dataclass(frozen=True)
class SourceModel:
    graph: Graph
    sites: list[SourceSite]
    flows: dict[Value, Flow]
    loose: dict[str, Tensor]
    """The weights that belong to no layer, in the order of their first use."""

    @classmethod
    def of(cls, graph: Graph) -> SourceModel:
        flows = {value: Flow(frozenset([place])) for place, value in enumerate(graph.inputs)}
        sites = []
        for node in graph:
            op, layer = node.op, torch_layer(node.op)
            if layer is None:
                flow = Flow.through(op.mnemonic, [flows[value] for value in op.operands])
            else:
                # A mask says which steps count, but is no data.
                data = [v for v in op.operands if v is not getattr(op, "mask", None)]
                feed = Flow.merged(flows[value] for value in data)
                main = next(iter(layer.tensors.values()))
                name, shape = _name(node, main.source), main.data.shape
                sites.append(SourceSite(name, layer.kind, shape, feed, _settings(op), node))
                flow = Flow(frozenset(sites[-1:]))
            flows.update(dict.fromkeys(node.results, flow))
        parts = (ops.stored_parts(constant) for _, constant in loose_weights(graph))
        return cls(graph, sites, flows, {n: t for part in parts for n, t in part.items()})

    def layouts(self, examples: Sequence[Array]) -> list[tuple[Layout, ...]]:
        """The ways to give the module's inputs to the source, the likeliest first."""
        if len(examples) != len(self.graph.inputs):
            bind_inputs(self.graph, examples)
        found, failure = [], None
        for layouts in itertools.product(*map(_layouts, self.graph.inputs, examples)):
            try:
                bind_inputs(self.graph, [list(map(np.transpose, examples, layouts))])
                found.append(layouts)
            except RunError as error:
                failure = error
        if not found:
            raise RunError(f"the example inputs do not fit the source: {failure}")
        return found

    def numbers(
        self, inputs: Sequence[Array], forced: Mapping[Value, Array], *, keep_all: bool
    ) -> dict[Value, Array]:
        """What goes into each layer and comes out of it, and the outputs.

        The readers of a `forced` value are given that array in its place.
        """
        wanted = {form for value in self.graph.outputs for form in output_forms(value)}
        for site in self.sites:
            wanted.update([site.node.op.operands[0], *result_forms(site)])
        cut = self.graph.copy()
        twins = dict(zip(_values(self.graph), _values(cut), strict=True))
        for value in forced:
            cut.replace(twins[value], cut.add_input("", value.type))
        kept = {twin: value for value, twin in twins.items() if keep_all or value in wanted}
        arrays = [*bind_inputs(self.graph, [list(inputs)]), *forced.values()]
        return {kept[value]: array for value, array in trace(cut, arrays, {}) if value in kept}


def _values(graph: Graph) -> list[Value]:
    return [*graph.inputs, *(value for node in graph for value in node.results)]


def output_forms(value: Value) -> list[Value]:
    """An output, and its logits: PyTorch models leave the last softmax or sigmoid to the loss."""
    last = value.producer(ops.Softmax) or value.producer(ops.Sigmoid)
    return [value, last.x] if last else [value]


def result_forms(site: SourceSite) -> list[Value]:
    """A layer's result, and that of its activation, which a subclass may have built in."""
    result = site.node.result
    return [result, *(user.result for user in result.users if isinstance(user.op, ops.Unary))]


def _name(node: Node, weight: ops.Constant | None) -> str:
    """The source's layer, or its part, such as "attention/query"."""
    label = label_of(node)
    folder, leaf = names.split(weight.weight if weight else "")
    return folder if leaf in names.LEAVES and folder.startswith(f"{label}/") else label


def _layouts(value: Value, example: Array) -> Iterator[Layout]:
    rank = example.ndim
    if 3 <= rank <= 5 and value.rank == rank and value.type.axes != channels_first(rank):
        yield permutation_between(channels_first(rank), channels_last(rank))
    yield tuple(range(rank))


def _settings(op: Op) -> dict[str, object]:
    match op:
        case ops.Convolution():
            return {"stride": op.strides, "dilation": op.dilations, "groups": op.groups}
        case ops.GroupNorm():
            return {"epsilon": op.epsilon, "groups": op.groups}
        case ops.BatchNorm() | ops.LayerNorm():
            return {"epsilon": op.epsilon}
        case ops.Recurrent():
            settings = {"reverse": op.reverse, "activation": op.activations}
            return settings | ({"reset_after": op.reset_after} if isinstance(op, ops.GRU) else {})
    return {}
