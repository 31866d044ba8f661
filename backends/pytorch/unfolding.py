"""Putting back the arithmetic on weights that was folded, so that gradients reach them."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.pytorch.layers import torch_layer
from irgraph.backends.pytorch.modules import is_trainable
from irgraph.backends.pytorch.ops import TABLE
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.op import Op
from irgraph.transform.dead_code import remove_dead_code
from irgraph.transform.rewriting import Pass

_LONGEST_FORMULA = 32


class UnfoldWeights(Pass):
    """Compute at run time what follows from trainable weights alone, unless a layer holds it."""

    def run(self, graph: Graph) -> None:
        restored: dict[Op, Value] = {}
        for node in graph:
            for region in node.op.regions:
                self.run(region)
            op = node.op
            if not (isinstance(op, ops.Constant) and _is_computed(op, _LONGEST_FORMULA)):
                continue
            if not any(torch_layer(user.op) for user in node.result.users):
                graph.replace(node.result, _restore(graph, node, op, restored, _LONGEST_FORMULA))
        remove_dead_code(graph)


def _operands(formula: Op) -> list[ops.Constant]:
    return [constant for value in formula.operands if (constant := value.producer(ops.Constant))]


def _is_computed(constant: ops.Constant, depth: int) -> bool:
    """Whether ops that PyTorch has lead from a trainable weight to this constant."""
    formula = constant.data.formula
    if constant.weight or formula is None or depth == 0 or TABLE.objection(formula):
        return False
    return any(is_trainable(each) or _is_computed(each, depth - 1) for each in _operands(formula))


def _restore(
    graph: Graph, before: Node, constant: ops.Constant, restored: dict[Op, Value], depth: int
) -> Value:
    if constant not in restored:
        op: Op = constant
        if constant.data.formula and _is_computed(constant, depth):
            operands = iter(_operands(constant.data.formula))
            op = constant.data.formula.map_operands(
                lambda _: _restore(graph, before, next(operands), restored, depth - 1)
            )
        # Not through a builder, which would fold it again.
        restored[constant] = graph.insert(op, before, before.origin).result
    return restored[constant]
