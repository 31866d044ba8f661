"""The branch that each node of a TensorFlow 1 conditional lies in. Only its edges tell.

A Switch hands its data to one port, and leaves the others dead. A node with a dead input or control
edge is dead too, except for a Merge, which hands on whichever input is live.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from irgraph.frontends.common.traversal import post_order, reachable
from irgraph.frontends.tensorflow.model.nodes import Function, TensorName, TFNode

SWITCH_OPS = ("Switch", "RefSwitch", "_SwitchN")
MERGE_OPS = ("Merge", "RefMerge")
ENTER_OPS = ("Enter", "RefEnter")
EXIT_OPS = ("Exit", "RefExit")


class Gate(NamedTuple):
    """What must hold for a tensor to be live: the `condition` chooses this one of its `ports`."""

    condition: TensorName
    port: int
    ports: int
    is_boolean: bool


def is_branch_switch(function: Function, name: str) -> bool:
    is_switch = function.op_of(name) in SWITCH_OPS
    return is_switch and function.op_of(function.nodes[name].inputs[1].node) != "LoopCond"


def is_back_edge(function: Function, name: str) -> bool:
    return function.op_of(name).endswith("NextIteration")


def gate_of(function: Function, switch: TFNode, port: int) -> Gate:
    count = switch.attributes.get("num_outs", 2)
    return Gate(function.source_of(switch.inputs[1]), port, count, switch.op != "_SwitchN")


class Gates:
    """The gates of one function's tensors, worked out as they are asked for."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._of_node: dict[str, frozenset[Gate]] = {}

    def of(self, tensor: TensorName) -> frozenset[Gate]:
        function, gates = self._function, self.of_node(tensor.node)
        if is_branch_switch(function, tensor.node):
            return gates | {gate_of(function, function.nodes[tensor.node], tensor.port)}
        return gates

    def of_node(self, name: str) -> frozenset[Gate]:
        if name not in self._of_node:
            for each in post_order([name], self._unknown_sources):
                self._of_node[each] = self._gather(self._function.nodes.get(each))
        return self._of_node[name]

    def depends_on(self, tensor: TensorName, condition: TensorName) -> bool:
        return any(gate.condition == condition for gate in self.of(tensor))

    def deciding(self, merge: TFNode) -> Gate | None:
        """A gate whose condition chooses among the inputs of a Merge."""
        by_condition = defaultdict(set)
        for tensor in merge.inputs if merge.op in MERGE_OPS else ():
            for gate in self.of(tensor) - self.of_node(merge.name):
                by_condition[gate.condition].add(gate)
        return min((min(each) for each in by_condition.values() if len(each) > 1), default=None)

    def siblings(self, merge: TFNode, condition: TensorName) -> list[TFNode]:
        """This Merge, and the others whose branches share some of their work with its own."""
        function = self._function

        @cache
        def ends_branches(node: TFNode) -> bool:
            gate = self.deciding(node)
            return gate is not None and gate.condition == condition

        def is_inside(node: TFNode) -> bool:
            return node.op != "Const" and any(
                g.condition == condition for g in self.of_node(node.name)
            )

        def neighbours(node: TFNode) -> list[TFNode]:
            sources = (function.nodes[t.node] for t in node.inputs if t.node in function.nodes)
            around = [*sources, *function.readers.get(node.name, ())]
            return [n for n in around if is_inside(n) or (is_inside(node) and ends_branches(n))]

        return list(filter(ends_branches, reachable([merge], neighbours)))

    def _unknown_sources(self, name: str) -> list[str]:
        node = self._function.nodes.get(name)
        unknown = (
            source for source in (node.sources if node else ()) if source not in self._of_node
        )
        return [source for source in unknown if not is_back_edge(self._function, source)]

    def _gather(self, node: TFNode | None) -> frozenset[Gate]:
        if node is None:
            return frozenset()
        data = [self.of(t) for t in node.inputs if not is_back_edge(self._function, t.node)]
        if node.op in MERGE_OPS and data:
            return frozenset.intersection(*data)
        return frozenset().union(*data, *(self._of_node.get(name, ()) for name in node.controls))
