"""Stateless random ops whose seed a model renews on every call."""

from __future__ import annotations

import re
from collections.abc import Iterator

from irgraph.errors import UnsupportedError
from irgraph.frontends.common.traversal import reachable
from irgraph.frontends.tensorflow.model.nodes import TFNode
from irgraph.frontends.tensorflow.scopes.scope import Scope

_STATEFUL_TWINS = {
    "StatelessMultinomial": "Multinomial",
    "StatelessShuffle": "RandomShuffle",
    **{
        f"Stateless{name}{version}": twin
        for name, twin in {
            "RandomNormal": "RandomStandardNormal",
            "RandomUniform": "RandomUniform",
            "RandomUniformInt": "RandomUniformInt",
            "TruncatedNormal": "TruncatedNormal",
        }.items()
        for version in ("", "V2")
    },
}
STATELESS_OPS = frozenset(_STATEFUL_TWINS)
_DRAWS = re.compile(r"Random(Uniform(Int)?|StandardNormal)|RngReadAndSkip")


def without_seed(scope: Scope, node: TFNode) -> TFNode:
    """The op that draws as a stateless one does, if that gets a new seed on every call."""
    first = 2 if node.op == "StatelessMultinomial" else 1
    last = first + (3 if node.op.endswith(("V2", "Shuffle")) else 1)
    seeds = [(scope, tensor.node) for tensor in node.inputs[first:last]]
    if not any(_changes(*place) for place in reachable(seeds, lambda each: _sources(*each))):
        raise UnsupportedError(
            "its seed decides its numbers, and no target has TensorFlow's generator; "
            "draw them without a seed, or feed them with --input"
        )
    attributes = {k: v for k, v in node.attributes.items() if k != "shape_dtype"}
    inputs = node.inputs[:first] + node.inputs[last:]
    return TFNode(node.name, _STATEFUL_TWINS[node.op], inputs, attributes, node.controls)


def _changes(scope: Scope, name: str) -> bool:
    model = scope.walk.model
    is_state = scope.function is model.graph and name in model.updates
    return is_state or bool(_DRAWS.fullmatch(scope.function.op_of(name) or ""))


def _sources(scope: Scope, name: str) -> Iterator[tuple[Scope, str]]:
    """The nodes that one reads. Those of an argument lie in the caller, if it is a plain call."""
    if (node := scope.function.nodes.get(name)) is None:
        return
    yield from ((scope, tensor.node) for tensor in node.inputs)
    for outer in scope.walk.entered if node.op == "_Arg" else ():
        for caller in (key for key, inner in outer.by_node.items() if inner is scope):
            inputs = outer.function.nodes[caller].inputs
            arguments = inputs[len(inputs) - _argument_count(scope) :]
            yield outer, arguments[node.attributes["index"]].node


def _argument_count(scope: Scope) -> int:
    return sum(node.op == "_Arg" for node in scope.function.nodes.values())
