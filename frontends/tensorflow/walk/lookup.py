"""Finding the tensor that the user names, in the graph or inside the functions that it calls."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from irgraph.frontends.common.selection import only_match
from irgraph.frontends.tensorflow.model.nodes import TensorName, TFNode
from irgraph.frontends.tensorflow.scopes.calls import callee_name, enter
from irgraph.frontends.tensorflow.scopes.scope import Scope


class Place(NamedTuple):
    """A tensor, and the name that it goes by in the compiled model."""

    name: str
    scope: Scope
    tensor: TensorName

    @property
    def node(self) -> TFNode:
        return self.scope.function.nodes[self.tensor.node]


def find_tensor(root: Scope, text: str, keys: Mapping[str, TensorName]) -> Place:
    """`text` is one of a signature's `keys`, or "node:port" with or without the calls around it."""
    if text in keys and keys[text].node in root.function.nodes:
        return Place(text, root, keys[text])
    node, port = TensorName.parse(text)
    if node in root.function.nodes:
        return Place(f"{node}:{port}", root, TensorName(node, port))
    scopes = list(_called_scopes(root))
    found = [
        Place(f"{node}:{port}", scope, TensorName(inner, port))
        for scope in scopes
        if (inner := node.removeprefix(scope.prefix)) in scope.function.nodes
    ]
    matches = [(f"{place.scope.prefix}{place.tensor}", place) for place in found]
    known = [*keys, *(name for scope in (root, *scopes) for name in scope.function.nodes)]
    return only_match(text, matches, known, "tensor")


def _called_scopes(root: Scope) -> Iterator[Scope]:
    """The calls in the graph, and those inside them. With a signature, only those that it makes."""
    model = root.walk.model
    nodes = list(model.graph.nodes.values())
    if model.signature and model.format == "SavedModel":
        results = {model.graph.source_of(t).node for t in model.signature.outputs.values()}
        nodes = [node for node in nodes if node.name in results]
    pending = [(root, node) for node in nodes]
    for scope, node in pending:
        if name := callee_name(node, model.library):
            inner = enter(scope, node, name, node.inputs)
            yield inner
            pending += ((inner, each) for each in inner.function.nodes.values())
