"""Carrying axis labels backwards, from the ops that read an order to the inputs and weights."""

from __future__ import annotations

from collections import defaultdict

from irgraph.ir.axes import UNLABELLED, Permutation, conflict, invert, permute
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.op import result_types
from irgraph.ops import Dense, If, LayerNorm, Relabel, RMSNorm, Transpose, While


def label_operands(graph: Graph) -> None:
    """Label each value whose readers agree on its order. Types alone only flow forwards."""
    wanted: dict[Value, set[str]] = defaultdict(set)

    silent: set[Node] = set()  # They tell their operands no order, yet may pass theirs on.

    def settle(value: Value) -> None:
        before = value.type
        if len(wanted[value]) == 1 and not conflict(before.axes, min(wanted[value])):
            value.type = before.with_axes(min(wanted[value]))
            if value.type != before and any(map(_is_contradicted, silent & set(value.users))):
                value.type = before
                wanted[value].add(UNLABELLED * value.rank)

    for node in reversed(graph):
        for region in node.op.regions:
            label_operands(region)
        for operand, inner in node.op.passed_in if isinstance(node.op, If | While) else ():
            if UNLABELLED not in inner.type.axes:
                wanted[operand].add(inner.type.axes)
        # A LayerNorm has its operand's labels, and tells it none. A pass may yet find others.
        for value in () if isinstance(node.op, LayerNorm | RMSNorm) else node.results:
            settle(value)
        for name, order in node.op.required_axes().items():
            wanted[getattr(node.op, name)].add(order)
        for order in wanted[node.result]:
            if not (carried := _carried_back(node, order)):
                silent.add(node)
            for operand, operand_order in carried:
                wanted[operand].add(operand_order)
    for value in graph.inputs:
        settle(value)


def _is_contradicted(node: Node) -> bool:
    pairs = zip(node.results, result_types(node.op), strict=True)
    return any(conflict(value.type.axes, inferred.axes) for value, inferred in pairs)


def _carried_back(node: Node, order: str) -> list[tuple[Value, str]]:
    """The orders of a node's operands that follow from the order of its result."""
    op = node.op
    if isinstance(op, Relabel):
        return []
    if isinstance(op, Transpose):
        return [(op.x, "".join(permute(order, invert(op.perm))))]
    if isinstance(op, Dense):
        return [(op.x, order)] if order.endswith("C") else []
    followers = order_following_operands(node) or ()
    return [(value, order) for value in followers if value.rank == node.result.rank]


def order_following_operands(node: Node) -> list[Value] | None:
    """The operands that must be transposed along with the result; None if the op is tied down."""
    moved: list[Value] = []

    def note(value: Value) -> Value:
        moved.append(value)
        return value

    identity: Permutation = tuple(range(node.result.rank))
    return None if len(node.results) > 1 or node.op.permuted(identity, note) is None else moved
