"""Removing what the outputs do not need: folded operands, and the unused variables of loops."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from irgraph import ops
from irgraph.ir.graph import Graph, Node, Value


def prune(graph: Graph) -> None:
    for node in reversed(graph):
        if isinstance(node.op, ops.Scan) and not node.is_dead:
            _trim_loop(graph, node, node.op)
        if node.is_dead:
            graph.erase(node)


def _trim_loop(graph: Graph, node: Node, loop: ops.Scan) -> None:
    """Hand the node's uses to a loop with only the states, inputs and outputs that they need."""
    body, count = loop.body, len(loop.states)
    is_used = [bool(value.user_count) for value in node.results]
    updates = dict(zip(body.inputs[:count], body.outputs, strict=False))
    used_states = compress(body.inputs[:count], is_used)
    needed = _ancestors([*used_states, *compress(body.outputs, is_used)], updates)
    takes = [value in needed for value in body.inputs]
    first_capture = count + len(loop.sequences)
    # The length of a loop is that of its sequences, so one must stay.
    takes[count] |= not any(takes[count:first_capture])
    gives = takes[:count] + is_used[count:]
    body.set_outputs(dict(compress(zip(body.output_names, body.outputs, strict=True), gives)))
    prune(body)
    body.inputs = list(compress(body.inputs, takes))
    trimmed = ops.Scan(
        tuple(compress(loop.states, takes)),
        tuple(compress(loop.sequences, takes[count:])),
        tuple(compress(loop.captures, takes[first_capture:])),
        body,
        loop.reverse,
    )
    results = graph.insert(trimmed, node, node.origin).results
    for old, new in zip(compress(node.results, gives), results, strict=True):
        graph.replace(old, new)


def _ancestors(values: Sequence[Value], updates: dict[Value, Value]) -> set[Value]:
    found: set[Value] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value not in found:
            found.add(value)
            pending += value.node.op.operands if value.node else ()
            pending += [updates[value]] if value in updates else ()
    return found
