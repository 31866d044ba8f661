"""Telling the constants that were never learned from the weights."""

from __future__ import annotations

import re

from irgraph import ops
from irgraph.frontends.tensorflow.model.records import TFModel
from irgraph.ir.graph import Graph, Node, Value

_FROZEN_VARIABLE = re.compile(r"ReadVariableOp|(^|/)unknown(_\d+)?$")
_PREPROCESSING = (ops.Add, ops.Sub, ops.Mul, ops.Div)


def fixed_constants(model: TFModel, graph: Graph) -> set[str]:
    """Freezing makes variables look like constants, so a frozen graph shows only those that
    shift or scale its inputs, such as a mean pixel."""
    variables = {stored.name for stored in model.variables.values()}
    literals = {
        name
        for node in graph.walk()
        for name in _weights(node)
        if name not in variables
        and f"{name}/read" not in model.graph.nodes
        and not _FROZEN_VARIABLE.search(name)
    }
    if variables:
        return literals
    learned: set[Value] = set()
    for node in graph:
        weights = _weights(node)
        prepares = isinstance(node.op, _PREPROCESSING) and weights <= literals
        if (weights and not prepares) or not learned.isdisjoint(node.op.operands):
            learned.update(node.results)
            literals -= weights
        for inner in (each for region in node.op.regions for each in region.walk()):
            literals -= _weights(inner)
            learned.update(node.results)
    return literals


def _weights(node: Node) -> set[str]:
    constants = (value.producer(ops.Constant) for value in node.op.operands)
    return {constant.weight for constant in constants if constant and constant.weight}
