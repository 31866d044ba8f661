"""Passes, rewrite rules, and the one worklist driver that applies them."""

from __future__ import annotations

import inspect
import re
import typing
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from irgraph import ops
from irgraph.errors import IRError, IRGraphError, PassError, UsageError, exception_text
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.op import Op, misordered_operands
from irgraph.ir.types import TensorType
from irgraph.transform.builder import Builder

Replacement: TypeAlias = Value | Sequence[Value] | None
RuleFunction: TypeAlias = Callable[[Any, "Rewriter"], Replacement]

_REWRITES_PER_NODE = 200


class Pass(ABC):
    """A change to a whole graph, made in place. In a dataclass, the fields are its options."""

    @classmethod
    def default_name(cls) -> str:
        """The class's name, in lower case with hyphens."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower()

    @property
    def name(self) -> str:
        """The name in pipelines."""
        return self.default_name()

    @property
    def description(self) -> str:
        return inspect.cleandoc(self.__doc__ or "").partition("\n")[0]

    @abstractmethod
    def run(self, graph: Graph) -> None: ...


class RewritePass(Pass):
    """A pass that applies rules until none matches, inside loops too."""

    @abstractmethod
    def rules(self) -> Iterable[RuleFunction]:
        """Rules, or functions and methods of the same form. The first that matches wins."""

    def run(self, graph: Graph) -> None:
        rewrite(graph, self.rules())


class Rewriter(Builder):
    """The builder that a rule is given. It inserts before the matched node."""

    def __init__(self, graph: Graph, node: Node) -> None:
        super().__init__(graph, node, node.origin)
        self.node = node
        self._created: list[Node] = []

    @property
    def result(self) -> Value:
        """The value that the rule is asked to replace."""
        return self.node.result

    def _insert(self, op: Op, types: Sequence[TensorType]) -> Node:
        self._created.append(super()._insert(op, types))
        return self._created[-1]


class Rule(RewritePass):
    """A function from an op to its replacement or None. On its own it is also a pass."""

    def __init__(self, function: RuleFunction) -> None:
        self._function = function
        self.__doc__, self.__module__ = function.__doc__, function.__module__
        first = next(iter(inspect.signature(function).parameters), None)
        annotation = typing.get_type_hints(function).get(first or "")
        self.roots: tuple[type[Op], ...] = typing.get_args(annotation) or (annotation,)
        if not all(isinstance(root, type) and issubclass(root, Op) for root in self.roots):
            raise UsageError(f"rule {self.name}: annotate its first parameter with an op class")

    @property
    def name(self) -> str:
        return self._function.__name__.strip("_").replace("_", "-")

    def rules(self) -> Iterable[RuleFunction]:
        return [self]

    def __call__(self, op: Any, b: Rewriter) -> Replacement:
        return self._function(op, b)

    def __repr__(self) -> str:
        return f"<rule {self.name}>"


def rule(function: RuleFunction) -> Rule:
    """Make a rule of `function(op, b)`. The annotation of `op` says which ops it is offered."""
    return function if isinstance(function, Rule) else Rule(function)


def rewrite(graph: Graph, rules: Iterable[RuleFunction]) -> None:
    """Apply rules until none matches, and remove the nodes that they leave unused."""
    _run(graph, _RulesByOp([rule(function) for function in rules]))


class _RulesByOp(dict[type[Op], list[Rule]]):
    def __init__(self, rules: list[Rule]) -> None:
        self._rules = rules

    def __missing__(self, kind: type[Op]) -> list[Rule]:
        self[kind] = [each for each in self._rules if issubclass(kind, each.roots)]
        return self[kind]


def _run(graph: Graph, rules: _RulesByOp) -> None:
    worklist = _Worklist(n for n in graph if rules[type(n.op)] or n.is_dead or n.op.regions)
    budget = _REWRITES_PER_NODE * (len(graph) + 10)
    while node := worklist.pop():
        if node.is_dead:
            _erase_dead(graph, [node], worklist)
            continue
        for region in node.op.regions:
            _run(region, rules)
        for candidate in rules[type(node.op)]:
            if _attempt(candidate, graph, node, worklist):
                budget -= 1
                if budget < 0:
                    raise PassError(f"rule {candidate.name} never settles, at {node}")
                break


class _Worklist:
    """Nodes to look at, producers first."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._queue = deque(nodes)
        self._queued = set(self._queue)

    def push(self, nodes: Sequence[Node]) -> None:
        # The graph's return, which has no results, is a user but never a root.
        fresh = [node for node in nodes if node.results and node not in self._queued]
        self._queued.update(fresh)
        for node in reversed(fresh):
            # A wide node waits until its other operands have had their turn.
            (self._queue.append if node._is_wide else self._queue.appendleft)(node)

    def pop(self) -> Node | None:
        while self._queue:
            node = self._queue.popleft()
            self._queued.discard(node)
            if not node.erased:
                return node
        return None


def _attempt(candidate: Rule, graph: Graph, node: Node, worklist: _Worklist) -> bool:
    """Offer a node to a rule, and say whether the graph changed."""
    b = Rewriter(graph, node)
    try:
        replacement = candidate._function(node.op, b)
        if replacement is None and not b._created:
            return False
        values = (replacement,) if isinstance(replacement, Value) else tuple(replacement or ())
        if not values or values == node.results:
            _erase_dead(graph, b._created, None)
            return False
        if len(values) != len(node.results):
            raise IRError(f"{len(values)} values replace {len(node.results)} results")
        for old, new in zip(node.results, values, strict=True):
            users = old.users
            graph.replace(old, _labelled_for(users, old, new, b))
            worklist.push(users)
    except Exception as error:
        if isinstance(error, IRGraphError) and not isinstance(error, IRError):
            raise
        cause = str(error) if isinstance(error, IRError) else exception_text(error)
        raise PassError(f"rule {candidate.name} fails at {node}: {cause}") from error
    graph.erase(node)
    _erase_dead(graph, [*b._created, *_revisit_operands(node, worklist)], worklist)
    worklist.push(b._created)
    return True


def _labelled_for(users: Sequence[Node], old: Value, new: Value, b: Builder) -> Value:
    """`new`, with the labels of `old` if its own would mislead a reader."""
    if new.type.axes == old.type.axes:
        return new
    if not new.type.agrees_with(old.type):
        # Across a change of rank, labels are a guess: an image of one row is a sequence.
        reshape = new.producer(ops.Reshape)
        guessed = reshape is not None and old.rank == new.rank != reshape.x.rank
        return b.emit(ops.Relabel(new, old.type.axes)) if guessed else new
    narrow = (user.op for user in users if not user._is_wide)
    updated = (op.map_operands(lambda v: new if v is old else v) for op in narrow)
    return (
        b.emit(ops.Relabel(new, old.type.axes)) if any(map(misordered_operands, updated)) else new
    )


def _revisit_operands(erased: Node, worklist: _Worklist | None) -> list[Node]:
    """Requeue a reader that is now alone with its operand; give the operands' producers."""
    operands = erased.op.operands
    if worklist is not None:
        worklist.push([value.users[0] for value in operands if value.user_count == 1])
    return [value.node for value in operands if value.node is not None]


def _erase_dead(graph: Graph, candidates: Sequence[Node], worklist: _Worklist | None) -> None:
    pending = list(candidates)
    while pending:
        node = pending.pop()
        if not node.erased and node.is_dead:
            graph.erase(node)
            pending += _revisit_operands(node, worklist)
