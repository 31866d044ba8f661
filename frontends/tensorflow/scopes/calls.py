"""Function calls, which are inlined."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from irgraph.errors import ModelError
from irgraph.frontends.tensorflow.files.decoding import MAX_NODES
from irgraph.frontends.tensorflow.model.nodes import CALL_OPS, Function, TensorName, TFNode
from irgraph.frontends.tensorflow.scopes.scope import MAX_NESTING, Item, Scope, Steps, Walk
from irgraph.transform.builder import Builder

CONDITIONAL_OPS = ("If", "StatelessIf", "Case", "StatelessCase")
WHILE_OPS = ("While", "StatelessWhile")

FUNCTION_ATTRIBUTES = {
    **dict.fromkeys(CALL_OPS, ("f",)),
    **dict.fromkeys(("If", "StatelessIf"), ("else_branch", "then_branch")),
    **dict.fromkeys(("Case", "StatelessCase"), ("branches",)),
    **dict.fromkeys(WHILE_OPS, ("cond", "body")),
}


def branches_of(node: TFNode) -> list[str]:
    """The functions of an If or a Case, by their number. That of a true condition is 1."""
    return list(callees(node, {}))


def callee_name(node: TFNode, library: Mapping[str, Function]) -> str | None:
    """The function that a node simply calls. A function's name can also stand as the op."""
    if node.op in CALL_OPS:
        return str(node.attributes.get("f"))
    return node.op if node.op in library else None


def find_function(walk: Walk, name: str) -> Function:
    """A function that is safe to inline."""
    _inlined_size(walk, name, ())
    return walk.model.library[name]


def open_function(
    scope: Scope, node: TFNode, name: str, arguments: Sequence[TensorName], b: Builder
) -> Scope:
    """A scope in which `node` runs a function. An argument is worked out when it is needed."""

    def argument(parameter: TFNode) -> Steps[Item]:
        return (yield scope, arguments[parameter.attributes["index"]])

    return scope.inner(node, find_function(scope.walk, name), argument, b)


def enter(scope: Scope, node: TFNode, name: str, arguments: Sequence[TensorName]) -> Scope:
    """The one scope in which a function is inlined for `node`."""
    if node.name not in scope.by_node:
        scope.by_node[node.name] = open_function(scope, node, name, arguments, scope.b)
    inner: Scope = scope.by_node[node.name]
    return inner


def result_of(inner: Scope, port: int) -> Steps[Item]:
    if port >= len(inner.function.returns):
        raise ModelError(f"it has no output {port}")
    return (yield inner, inner.function.returns[port])


def call(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    name = callee_name(node, scope.walk.model.library) or ""
    return result_of(enter(scope, node, name, node.inputs), port)


def _inlined_size(walk: Walk, name: str, callers: tuple[str, ...]) -> int:
    if name in callers:
        cycle = " -> ".join((*callers[callers.index(name) :], name))
        raise ModelError(f"a recursive function cannot be inlined: {cycle}")
    if len(callers) >= MAX_NESTING:
        raise ModelError(f"functions are nested more than {MAX_NESTING} deep, at {name}")
    if name not in walk.model.library:
        raise ModelError(f"the function {name} is missing from the graph's library")
    if name not in walk.inlined_sizes:
        nodes = walk.model.library[name].nodes.values()
        called = (callee for node in nodes for callee in callees(node, walk.model.library))
        size = len(nodes) + sum(_inlined_size(walk, each, (*callers, name)) for each in called)
        if size > MAX_NODES:
            raise ModelError(f"inlining the function {name} gives more than {MAX_NODES} nodes")
        walk.inlined_sizes[name] = size
    return walk.inlined_sizes[name]


def callees(node: TFNode, library: Mapping[str, Function]) -> Iterator[str]:
    """Every function that a node may run."""
    if node.op in library:
        yield node.op
    for attribute in FUNCTION_ATTRIBUTES.get(node.op, ()):
        names = node.attributes.get(attribute, ())
        yield from names if isinstance(names, tuple) else (names,)
