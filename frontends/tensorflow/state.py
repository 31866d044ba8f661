"""Models that change their own variables as they run. A compiled model would forget the change."""

from __future__ import annotations

import re
from collections.abc import Iterator

from irgraph.frontends.tensorflow.branches import SWITCH_OPS
from irgraph.frontends.tensorflow.calls import callee_name, enter
from irgraph.frontends.tensorflow.model import Stored
from irgraph.frontends.tensorflow.nodes import TFNode
from irgraph.frontends.tensorflow.scopes import DEAD, Failed, Scope, Walk
from irgraph.frontends.tensorflow.variables import VARIABLE_OPS
from irgraph.frontends.tensorflow.walker import resolve

_WRITE = re.compile(r"Assign\w*|(Resource)?Scatter(Nd)?[A-MO-Z]\w+|\w*StridedSliceAssign")
_HANDLE_OPS = {*VARIABLE_OPS, *SWITCH_OPS, "Placeholder", "_Arg", "Enter", "RefEnter"}


def dropped_state(walk: Walk) -> Iterator[Failed]:
    """The writes to variables that the outputs read."""
    for scope, node in _side_effects(walk):
        if _WRITE.fullmatch(node.op) and node.inputs:
            handle = scope.function.source_of(node.inputs[0])
            is_handle = scope.function.op_of(handle.node) in _HANDLE_OPS
            variable = resolve(scope, handle) if is_handle else None
            if isinstance(variable, Stored) and variable in walk.reached:
                reason = f"it changes {variable.name}, but a compiled model keeps no state"
                yield scope.failure(node, reason)


def _side_effects(walk: Walk) -> Iterator[tuple[Scope, TFNode]]:
    """A function runs all its nodes. The graph runs those to which control edges lead."""
    pending = []
    for scope in walk.entered:
        nodes = scope.function.nodes
        live = (tensor.node for tensor, item in scope.items.items() if item is not DEAD)
        controls = (name for each in live for name in nodes[each].controls)
        names = controls if scope.function is walk.model.graph else nodes
        pending += [(scope, nodes[name]) for name in names if name in nodes]
    seen = set()
    for scope, node in pending:
        if (scope, node) in seen:
            continue
        seen.add((scope, node))
        yield scope, node
        if callee := callee_name(node, walk.model.library):
            inner = enter(scope, node, callee, node.inputs)
            pending += [(inner, each) for each in inner.function.nodes.values()]
        elif node.op == "NoOp":
            nodes = scope.function.nodes
            pending += [(scope, nodes[name]) for name in node.controls if name in nodes]
