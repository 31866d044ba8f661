"""Turning the assignments to variables into plain data flow, before anything is lifted.

The nodes of a function are put in an order in which they could run, with each assignment as late
as its edges allow. An assignment then computes a new tensor, and those who use the variable after
it read that tensor. A function gives back the last tensor of each argument that it assigns.
"""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from irgraph.frontends.common.errors import blaming_the_model
from irgraph.frontends.common.traversal import reachable
from irgraph.frontends.tensorflow.model.gates import EXIT_OPS, is_back_edge
from irgraph.frontends.tensorflow.model.nodes import Function, TensorName, TFNode
from irgraph.frontends.tensorflow.model.records import TFModel
from irgraph.frontends.tensorflow.scopes.calls import (
    CONDITIONAL_OPS,
    FUNCTION_ATTRIBUTES,
    WHILE_OPS,
    callees,
    find_function,
)
from irgraph.frontends.tensorflow.scopes.scope import Walk
from irgraph.frontends.tensorflow.walk.versions import WRITE, Versions
from irgraph.ir.tensors import Tensor

REFUSED_OP = "_Refused"
"""Stands for an assignment that cannot be followed, and has the attributes `node` and `reason`."""

_ARITHMETIC = {"Add": "AddV2", "Sub": "Sub"}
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
    with blaming_the_model("the graph's assignments are malformed"):
        rewriter.run()
    updates = {
        name: last for name, last in rewriter.versions.last.items() if name in walk.model.variables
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
        handles = (rewriter.function.nodes[handle] for handle in rewriter.versions.last)
        return {node.attributes["index"] for node in handles if node.op == "_Arg"}

    def result_count(self, name: str) -> int:
        return len(self._rewriters[name].function.returns)

    def giving_back(self, name: str, arguments: Sequence[int], *, in_place: bool) -> str:
        """The name of a function that also gives these arguments: last, or in their own places."""
        rewriter = self._rewriters[name]
        handles = list(rewriter.function.nodes)  # A function's arguments are its first nodes.
        returns = list(rewriter.function.returns)
        for index in arguments:
            last = rewriter.versions.last.get(handles[index], TensorName(handles[index]))
            returns[slice(index, index + 1) if in_place else slice(len(returns), None)] = [last]
        new_name = f"{name} {len(self.rewritten)}"
        self.rewritten[new_name] = Function(new_name, rewriter.nodes, tuple(returns))
        return new_name


class _Rewriter:
    """Rewrites the nodes of one function that are `running`."""

    def __init__(self, library: _Library, function: Function, running: Sequence[TFNode]) -> None:
        self.function = function
        self.versions = Versions(function)
        self.nodes = self.versions.nodes
        self._library = library
        self._running = running
        self.writes = {node: inputs for node in running if (inputs := self._assigned_inputs(node))}

    def run(self) -> None:
        for node, inputs in self.writes.items():
            for index in inputs:
                self.versions.expect(node, node.inputs[index])
        for node in self._in_running_order() if self.writes else ():
            rewired = replace(node, inputs=tuple(map(self.versions.read, node.inputs)))
            self.nodes[node.name] = rewired
            if inputs := self.writes.get(node, []):
                convert = self._call if self._library.callees(node) else self._assign
                for index, new in zip(inputs, convert(rewired, inputs), strict=True):
                    self.versions.write(node, node.inputs[index], new)

    def _assigned_inputs(self, node: TFNode) -> list[int]:
        if (match := WRITE.fullmatch(node.op)) and node.inputs:
            # An optimizer changes its slots as well.
            variables = (i for i, each in enumerate(node.inputs) if self.versions.is_variable(each))
            return list(variables) if match["optimizer"] else [0]
        arguments = map(self._library.assigned_arguments, self._library.callees(node))
        inputs = {index + (node.op in CONDITIONAL_OPS) for each in arguments for index in each}
        return sorted(index for index in inputs if index < len(node.inputs))

    def _in_running_order(self) -> Iterator[TFNode]:
        names = {node.name for node in self._running}
        waiting = {}
        followers: dict[str, list[TFNode]] = {name: [] for name in names}
        for node in self._running:
            sources = names.intersection(self._runs_after(node))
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

    def _runs_after(self, node: TFNode) -> list[str]:
        """A turn of a loop does not wait for the body, but an Exit waits for all of it."""
        function = self.function
        sources = [name for name in node.sources if not is_back_edge(function, name)]
        if node.op in EXIT_OPS:
            test = function.nodes[function.source_of(node.inputs[0]).node].inputs[1].node
            merges = (function.nodes[switch.inputs[0].node] for switch in function.readers[test])
            sources += (tensor.node for merge in merges for tensor in merge.inputs)
        return sources

    def _call(self, node: TFNode, inputs: Sequence[int]) -> list[TensorName]:
        library, names = self._library, self._library.callees(node)
        if node.op in WHILE_OPS:
            if library.assigned_arguments(names[0]):
                reason = "a variable cannot be assigned in the condition of a loop"
                return [self.versions.add(node, REFUSED_OP, node=node, reason=reason)] * len(inputs)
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
        match = WRITE.fullmatch(node.op)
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
        last_axis = self.versions.add(node, "Const", value=Tensor.of(np.array(-1, np.int32)))
        indices = self.versions.add(node, "ExpandDims", rows, last_axis)
        shape = self.versions.add(
            node, "Shape", self.versions.add(node, "GatherNd", variable, indices)
        )
        return variable, indices, self.versions.add(node, "BroadcastTo", updates, shape)
