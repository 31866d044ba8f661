"""Which tensor each variable holds, as the nodes of one function run one after another.

In TensorFlow 1, branches and loops lie among a function's own nodes. An assignment in a branch gets
a Merge with the old tensor, and one in a loop makes the variable one of the loop's own.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from irgraph.errors import Refusal, UnsupportedError
from irgraph.frontends.common.traversal import reachable
from irgraph.frontends.tensorflow.model.gates import (
    ENTER_OPS,
    EXIT_OPS,
    MERGE_OPS,
    SWITCH_OPS,
    Gate,
    Gates,
    is_back_edge,
    is_branch_switch,
)
from irgraph.frontends.tensorflow.model.nodes import VARIABLE_OPS, Function, TensorName, TFNode
from irgraph.frontends.tensorflow.scopes.calls import WHILE_OPS
from irgraph.records import cached

WRITE = re.compile(
    r"Assign(?P<whole>|Add|Sub)(VariableOp)?"
    r"|(Resource)?Scatter(?P<nd>Nd)?(?P<part>Update|Add|Sub|Mul|Div|Min|Max)"
    r"|(Resource)?(StridedSliceAssign|CountUpTo|(?P<optimizer>(Sparse)?Apply\w+))"
)
_HANDLE_OPS = {*VARIABLE_OPS, "Placeholder", "_Arg"}
_RENAMING_OPS = {"Identity", "RefIdentity", *ENTER_OPS, *EXIT_OPS, *SWITCH_OPS}


class _Place(NamedTuple):
    """A variable, as it is seen inside the loops of these names, outermost first."""

    handle: str
    frames: tuple[str, ...] = ()

    def inside(self, enter: TFNode) -> _Place:
        return _Place(self.handle, (*self.frames, enter.attributes.get("frame_name", "")))

    @property
    def outside(self) -> _Place:
        return _Place(self.handle, self.frames[:-1])


class Versions:
    """`nodes` are those of the function, and all that is added to them."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.nodes = dict(function.nodes)
        self._gates = Gates(function)
        self._assigned: set[_Place] = set()
        self._current: dict[_Place, TensorName] = {}
        self._ends: dict[_Place, tuple[TensorName, TensorName, TensorName]] = {}
        """For a variable that a loop carries: its Enter, its NextIteration and its Exit."""

    @property
    def last(self) -> dict[str, TensorName]:
        """By its handle, what each variable that has been assigned holds."""
        return {place.handle: now for place, now in self._current.items() if not place.frames}

    def is_variable(self, tensor: TensorName) -> bool:
        return self.function.op_of(self._trail(tensor, is_handle=True)[-1].node) in _HANDLE_OPS

    def expect(self, node: TFNode, target: TensorName) -> None:
        """Note beforehand that a node will assign the variable behind `target`."""
        if not self.is_variable(target):
            refusal = Refusal(str(node), "it cannot be told which variable it assigns")
            raise UnsupportedError.listing("the model's state cannot be followed", [refusal])
        handle, frames = self._place(target)
        self._assigned.update(_Place(handle, frames[:depth]) for depth in range(len(frames) + 1))

    def read(self, tensor: TensorName) -> TensorName:
        """What an input holds at this point. It enters branches and loops as it did before."""
        *trail, handle = self._trail(tensor, is_handle=False)
        if (place := _Place(handle.node)) not in self._assigned:
            return tensor
        now = self._now(place)
        for door, port in self._doors(trail):
            place = place.inside(door) if door.op in ENTER_OPS else place
            if door.op in ENTER_OPS and place in self._assigned:
                now = self._now(place)
            else:
                twin = self.add(door, door.op, now, *door.inputs[1:], **door.attributes)
                now = TensorName(twin.node, port)
        return now

    def write(self, node: TFNode, target: TensorName, new: TensorName) -> None:
        """The variable behind `target` holds `new` from now on, if the node runs at all."""
        place = self._place(target)
        while True:
            gates = self._gates.of_node(node.name)
            test = self._tests[place.frames[-1]] if place.frames else None
            own = gates - self._gates.of_node(test.name) if test else gates
            self._current[place] = new = self._merged(node, own, new, self._now(place))
            if test is None:
                return
            entry, again, end = self._ends[place]
            # Only now is it certain that all has run which the loop waits for.
            first = self.nodes[entry.node].inputs or (self._now(place.outside),)
            self.nodes[entry.node] = replace(self.nodes[entry.node], inputs=first)
            self.nodes[again.node] = replace(self.nodes[again.node], inputs=(new,))
            node, place, new = test, place.outside, end

    def add(self, beside: TFNode, op: str, /, *inputs: TensorName, **attributes: Any) -> TensorName:
        name = f"{beside.name}/{op}_{len(self.nodes)}"
        self.nodes[name] = TFNode(name, op, inputs, attributes)
        return TensorName(name)

    def _now(self, place: _Place) -> TensorName:
        if place.frames and place not in self._current:
            test = self._tests[place.frames[-1]]
            entry = self.add(test, "Enter", frame_name=place.frames[-1])
            again = self.add(test, "NextIteration", entry)
            merge = self.add(test, "Merge", entry, again)
            switch = self.add(test, "Switch", merge, TensorName(test.name))
            self._ends[place] = entry, again, self.add(test, "Exit", switch)
            self._current[place] = TensorName(switch.node, 1)
        return self._current.get(place, TensorName(place.handle))

    def _merged(
        self, node: TFNode, gates: frozenset[Gate], new: TensorName, old: TensorName
    ) -> TensorName:
        """`new` if all the gates are open, and otherwise `old`. The innermost comes first."""
        for gate in sorted(gates, key=lambda gate: (-len(self._gates.of(gate.condition)), gate)):
            op = "Switch" if gate.is_boolean else "_SwitchN"
            taken = self.add(node, op, new, gate.condition, num_outs=gate.ports).node
            others = self.add(node, op, old, gate.condition, num_outs=gate.ports).node
            ports = (TensorName(taken if p == gate.port else others, p) for p in range(gate.ports))
            new = self.add(node, "Merge", *ports)
        return new

    @cached
    def _tests(self) -> dict[str, TFNode]:
        """The LoopCond of each frame."""
        nodes, readers = self.function.nodes, self.function.readers
        return {
            nodes[entry.node].attributes.get("frame_name", ""): test
            for test in nodes.values()
            if test.op == "LoopCond"
            for switch in readers.get(test.name, ())
            for entry in nodes[switch.inputs[0].node].inputs
            if self.function.op_of(entry.node) in ENTER_OPS
        }

    def _place(self, target: TensorName) -> _Place:
        *trail, handle = self._trail(target, is_handle=True)
        place = _Place(handle.node)
        for door, _ in self._doors(trail):
            place = place.inside(door) if door.op in ENTER_OPS else place
        return place

    def _doors(self, trail: Sequence[TensorName]) -> list[tuple[TFNode, int]]:
        """The Enters and the Switches of branches that lead to a tensor, outermost first."""
        doors: list[tuple[TFNode, int]] = []
        for name, port in reversed(trail):
            node = self.function.nodes[name]
            if node.op in ENTER_OPS or is_branch_switch(self.function, name):
                doors.append((node, port))
            elif node.op in EXIT_OPS:
                del doors[-1:]
        return doors

    def _trail(self, tensor: TensorName, is_handle: bool) -> list[TensorName]:
        """A tensor and those that it is another name for, back to the handle if there is one."""
        return reachable([tensor], lambda each: self._alias(each, is_handle))

    def _alias(self, tensor: TensorName, is_handle: bool) -> Sequence[TensorName]:
        function, node = self.function, self.function.nodes.get(tensor.node)
        if node is None:
            return ()
        if node.op == "IdentityN" or (is_handle and node.op in WHILE_OPS):
            return node.inputs[tensor.port : tensor.port + 1]
        if node.op in MERGE_OPS and self._is_invariant(node):
            return [each for each in node.inputs if not is_back_edge(function, each.node)]
        return node.inputs[:1] if node.op in _RENAMING_OPS or WRITE.fullmatch(node.op) else ()

    def _is_invariant(self, merge: TFNode) -> bool:
        """Whether this is a loop's variable that the body hands on as it is."""
        function = self.function
        ends = (function.nodes[t.node] for t in merge.inputs if is_back_edge(function, t.node))
        sources = (
            function.nodes.get(function.source_of(t).node) for end in ends for t in end.inputs
        )
        return any(s and s.op in SWITCH_OPS and s.inputs[0].node == merge.name for s in sources)
