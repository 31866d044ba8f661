"""Turning the assignments to variables into plain data flow, before anything is lifted.

The nodes of a function are put in an order in which they could run, with each assignment as late
as its edges allow. An assignment then computes a new tensor, and those who use the variable after
it read that tensor. A function gives back the last tensor of each argument that it assigns.
"""

from __future__ import annotations

import re
from collections import ChainMap, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from irgraph.errors import Refusal, UnsupportedError
from irgraph.frontends.common.traversal import reachable
from irgraph.frontends.tensorflow.model.gates import (
    ENTER_OPS,
    MERGE_OPS,
    SWITCH_OPS,
    Gates,
    is_back_edge,
    is_branch_switch,
)
from irgraph.frontends.tensorflow.model.nodes import VARIABLE_OPS, Function, TensorName, TFNode
from irgraph.frontends.tensorflow.model.records import TFModel
from irgraph.frontends.tensorflow.scopes.calls import (
    CONDITIONAL_OPS,
    FUNCTION_ATTRIBUTES,
    WHILE_OPS,
    callees,
    find_function,
)
from irgraph.frontends.tensorflow.scopes.scope import Walk
from irgraph.ir.tensors import Tensor

REFUSED_OP = "_Refused"
"""Stands for an assignment that cannot be followed, and has the attributes `node` and `reason`."""

_WRITE = re.compile(
    r"Assign(?P<whole>|Add|Sub)(VariableOp)?"
    r"|(Resource)?Scatter(?P<nd>Nd)?(?P<part>Update|Add|Sub|Mul|Div|Min|Max)"
    r"|(Resource)?(StridedSliceAssign|CountUpTo|(?P<optimizer>(Sparse)?Apply\w+))"
)
_ARITHMETIC = {"Add": "AddV2", "Sub": "Sub"}
_HANDLE_OPS = {*VARIABLE_OPS, "Placeholder", "_Arg"}
_KERNEL_OPTIONS = ("use_locking", "validate_shape", "dtype", "bad_indices_policy")


def without_assignments(walk: Walk, roots: Iterable[str], cuts: Collection[str]) -> TFModel | None:
    """The model, rewritten as far as the nodes `roots` make it run. None if nothing is assigned."""
    graph = walk.model.graph

    def sources(name: str) -> list[str]:
        return [] if name in cuts else [n for n in graph.nodes[name].sources if n in graph.nodes]

    running = reachable((name for name in roots if name in graph.nodes), sources)
    library = _Library(walk)
    rewriter = _Rewriter(library, graph, [graph.nodes[n] for n in running if n not in cuts])
    if not rewriter.writes:
        return None
    rewriter.run()
    updates = {
        name: last for name, last in rewriter.current.items() if name in walk.model.variables
    }
    functions = ChainMap(library.rewritten, cast("dict[str, Function]", walk.model.library))
    return replace(
        walk.model, graph=replace(graph, nodes=rewriter.nodes), library=functions, updates=updates
    )


class _Library:
    """The functions that assign their arguments, in the forms that their callers need."""

    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self.rewritten: dict[str, Function] = {}
        self._rewriters: dict[str, _Rewriter] = {}

    def callees(self, node: TFNode) -> list[str]:
        return list(callees(node, self._walk.model.library))

    def assigned_arguments(self, name: str) -> set[int]:
        if name not in self._rewriters:
            function = find_function(self._walk, name)
            self._rewriters[name] = _Rewriter(self, function, list(function.nodes.values()))
            self._rewriters[name].run()
        rewriter = self._rewriters[name]
        handles = (rewriter.function.nodes[handle] for handle in rewriter.current)
        return {node.attributes["index"] for node in handles if node.op == "_Arg"}

    def result_count(self, name: str) -> int:
        return len(self._rewriters[name].function.returns)

    def giving_back(self, name: str, arguments: Sequence[int], *, in_place: bool) -> str:
        """The name of a function that also gives these arguments: last, or in their own places."""
        rewriter = self._rewriters[name]
        handles = list(rewriter.function.nodes)  # A function's arguments are its first nodes.
        returns = list(rewriter.function.returns)
        for index in arguments:
            last = rewriter.current.get(handles[index], TensorName(handles[index]))
            returns[slice(index, index + 1) if in_place else slice(len(returns), None)] = [last]
        new_name = f"{name} {len(self.rewritten)}"
        self.rewritten[new_name] = Function(new_name, rewriter.nodes, tuple(returns))
        return new_name


class _Rewriter:
    """Rewrites the nodes of one function that are `running`."""

    def __init__(self, library: _Library, function: Function, running: Sequence[TFNode]) -> None:
        self.function = function
        self.nodes = dict(function.nodes)
        self.current: dict[str, TensorName] = {}
        """For the handle of each variable that has been assigned so far, what it holds."""
        self.writes = {n: inputs for n in running if (inputs := self._assigned_inputs(library, n))}
        self._library = library
        self._running = running
        self._gates = Gates(function)

    def run(self) -> None:
        for node in self._in_running_order() if self.writes else ():
            inputs = tuple(map(self._now, node.inputs))
            self.nodes[node.name] = rewired = replace(node, inputs=inputs)
            if node not in self.writes:
                continue
            results = (
                self._call(rewired, self.writes[node]) if self._library.callees(node) else None
            )
            for index, new in zip(
                self.writes[node], results or self._assign(rewired, self.writes[node]), strict=True
            ):
                self._note(node, node.inputs[index], new)

    def _assigned_inputs(self, library: _Library, node: TFNode) -> list[int]:
        if (match := _WRITE.fullmatch(node.op)) and node.inputs:
            # An optimizer changes its slots as well.
            handles = (i for i, t in enumerate(node.inputs) if self._is_handle(self._trail(t)[-1]))
            return list(handles) if match["optimizer"] else [0]
        offset = node.op in CONDITIONAL_OPS
        assigned = (
            i + offset for name in library.callees(node) for i in library.assigned_arguments(name)
        )
        return sorted({index for index in assigned if index < len(node.inputs)})

    def _in_running_order(self) -> Iterator[TFNode]:
        names = {node.name for node in self._running}
        waiting = {}
        followers: dict[str, list[TFNode]] = {name: [] for name in names}
        for node in self._running:
            sources = {s for s in node.sources if s in names and not is_back_edge(self.function, s)}
            waiting[node] = len(sources)
            for source in sources:
                followers[source].append(node)
        readers: deque[TFNode] = deque()
        writers: deque[TFNode] = deque()
        ready = [node for node, count in waiting.items() if count == 0]
        while ready or readers or writers:
            for node in ready:
                (writers if node in self.writes else readers).append(node)
            yield (node := (readers or writers).popleft())
            ready = []
            for follower in followers[node.name]:
                waiting[follower] -= 1
                ready += [] if waiting[follower] else [follower]

    def _is_handle(self, tensor: TensorName) -> bool:
        return self.function.op_of(tensor.node) in _HANDLE_OPS

    def _trail(self, tensor: TensorName, *, out_of_loops: bool = True) -> list[TensorName]:
        """A tensor and those that it is another name for, back to the handle if there is one."""
        return reachable([tensor], lambda each: self._alias(each, out_of_loops))

    def _alias(self, tensor: TensorName, out_of_loops: bool) -> Sequence[TensorName]:
        node = self.function.nodes.get(tensor.node)
        if node is None:
            return ()
        if node.op == "IdentityN" or (out_of_loops and node.op in WHILE_OPS):
            return node.inputs[tensor.port : tensor.port + 1]
        if out_of_loops and node.op in MERGE_OPS:
            return [each for each in node.inputs if self.function.op_of(each.node) in ENTER_OPS]
        is_alias = node.op in ("Identity", "RefIdentity") or _WRITE.fullmatch(node.op)
        is_door = out_of_loops and node.op in (*ENTER_OPS, *SWITCH_OPS)
        return (
            node.inputs[:1]
            if is_alias or is_door or is_branch_switch(self.function, node.name)
            else ()
        )

    def _now(self, tensor: TensorName) -> TensorName:
        """What an input holds at this point. It enters a branch by the Switch that it did."""
        *trail, handle = self._trail(tensor, out_of_loops=False) if self.current else [tensor]
        if handle.node not in self.current:
            return tensor
        now = self.current[handle.node]
        for step in reversed(trail):
            if (switch := self.function.nodes[step.node]).op in SWITCH_OPS:
                now = self._add(switch, switch.op, now, switch.inputs[1], **switch.attributes)
                now = TensorName(now.node, step.port)
        return now

    def _note(self, node: TFNode, target: TensorName, new: TensorName) -> None:
        """The variable behind `target` holds `new` from now on, if the node runs at all."""
        *trail, handle = self._trail(target)
        if not self._is_handle(handle):
            refusal = Refusal(str(node), "it cannot be told which variable it assigns")
            raise UnsupportedError.listing("the model's state cannot be followed", [refusal], "")
        if any(self.function.op_of(step.node) in ENTER_OPS for step in trail):
            reason = "a variable cannot be assigned inside a loop of TensorFlow 1"
            new = self._add(node, REFUSED_OP, node=node, reason=reason)
        old = self.current.get(handle.node, handle)
        gates = self._gates.of_node(node.name)
        for gate in sorted(gates, key=lambda g: (-len(self._gates.of(g.condition)), g)):
            # A setting such as is_training enters a loop unchanged, and so is known outside too.
            condition = reachable([gate.condition], self._before_enter)[-1]
            if self._is_in_loop(condition):
                continue
            op = "Switch" if gate.is_boolean else "_SwitchN"
            taken, others = (
                self._add(node, op, x, condition, num_outs=gate.ports) for x in (new, old)
            )
            ports = (
                TensorName((taken if p == gate.port else others).node, p) for p in range(gate.ports)
            )
            new = self._add(node, "Merge", *ports)
        self.current[handle.node] = new

    def _before_enter(self, tensor: TensorName) -> list[TensorName]:
        node = self.function.nodes.get(tensor.node)
        return [*map(self.function.source_of, node.inputs)] if node and node.op in ENTER_OPS else []

    def _is_in_loop(self, tensor: TensorName) -> bool:
        def sources(name: str) -> list[str]:
            node = self.function.nodes.get(name)
            return [] if node is None or node.op.endswith("Exit") else node.sources

        return any(self.function.op_of(n) in ENTER_OPS for n in reachable([tensor.node], sources))

    def _call(self, node: TFNode, inputs: Sequence[int]) -> list[TensorName]:
        library, names = self._library, self._library.callees(node)
        if node.op in WHILE_OPS:
            if library.assigned_arguments(names[0]):
                reason = "a variable cannot be assigned in the condition of a loop"
                return [self._add(node, REFUSED_OP, node=node, reason=reason)] * len(inputs)
            body = library.giving_back(names[1], inputs, in_place=True)
            self.nodes[node.name] = replace(node, attributes={**node.attributes, "body": body})
            return [TensorName(node.name, index) for index in inputs]
        arguments = [index - (node.op in CONDITIONAL_OPS) for index in inputs]
        new = [library.giving_back(name, arguments, in_place=False) for name in names]
        if node.op.endswith("Case"):
            changes: dict[str, Any] = {"branches": tuple(new)}
        else:
            changes = dict(zip(FUNCTION_ATTRIBUTES.get(node.op, ()), new, strict=False))
        op = node.op if changes else new[0]
        self.nodes[node.name] = replace(node, op=op, attributes={**node.attributes, **changes})
        first = library.result_count(names[0])
        return [TensorName(node.name, first + index) for index in range(len(inputs))]

    def _assign(self, node: TFNode, inputs: Sequence[int]) -> list[TensorName]:
        """The node becomes one that computes the variable's new tensor."""
        match = _WRITE.fullmatch(node.op)
        assert match is not None
        op, operands = node.op, node.inputs
        if match["whole"] is not None:
            op = _ARITHMETIC.get(match["whole"], "Identity")
            operands = operands if match["whole"] else operands[1:]
        elif match["part"] not in (None, "Mul", "Div"):
            op = f"TensorScatter{match['part']}"
            operands = operands if match["nd"] else self._by_rows(node, *operands)
        elif op.endswith("StridedSliceAssign"):
            op = "TensorStridedSliceUpdate"
        attributes = {k: v for k, v in node.attributes.items() if k not in _KERNEL_OPTIONS}
        self.nodes[node.name] = replace(node, op=op, inputs=operands, attributes=attributes)
        return [TensorName(node.name)] * len(inputs)

    def _by_rows(
        self, node: TFNode, variable: TensorName, rows: TensorName, updates: TensorName
    ) -> tuple[TensorName, ...]:
        """The operands for a scatter by coordinates. One number may stand for all the updates."""
        last_axis = self._add(node, "Const", value=Tensor.of(np.array(-1, np.int32)))
        indices = self._add(node, "ExpandDims", rows, last_axis)
        shape = self._add(node, "Shape", self._add(node, "GatherNd", variable, indices))
        return variable, indices, self._add(node, "BroadcastTo", updates, shape)

    def _add(
        self, beside: TFNode, op: str, /, *inputs: TensorName, **attributes: Any
    ) -> TensorName:
        name = f"{beside.name}/{op}_{len(self.nodes)}"
        self.nodes[name] = TFNode(name, op, inputs, attributes)
        return TensorName(name)
