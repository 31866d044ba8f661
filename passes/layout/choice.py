"""Which order-agnostic ops should run transposed: a minimum cut for each connected group.

Each op of a group runs either as it is or permuted. A value costs one transpose, priced by its
elements, if its producer and readers are not all on one side. Neighbours that are tied to an order
pin the side: to PERMUTED if that very permutation suits them, and otherwise to AS_IS.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from irgraph import Dim, Graph, Node, Value, ops, order_following_operands
from irgraph.ir import dims
from irgraph.ir.axes import Permutation, invert, is_identity, permute
from irgraph.passes.cuts import Link, minimum_cut
from irgraph.passes.layout.flatten import absorbs

_Plan: TypeAlias = Mapping[Node, Permutation]
_CANDIDATES_TRIED = 2


class _Side(Enum):
    PERMUTED = 0
    AS_IS = 1

    __hash__ = object.__hash__


class _Cut(NamedTuple):
    cost: int
    permuted: set[Node]


def choose_permutations(graph: Graph, spatial: _Plan) -> Iterator[tuple[Node, Permutation]]:
    """The nodes that should run transposed, given that the `spatial` ones will."""
    followers = {
        node: moved
        for node in graph
        if node.result.rank > 1 and (moved := order_following_operands(node)) is not None
    }
    for group in _groups(followers):
        values = list(dict.fromkeys(v for node in group for v in (*followers[node], node.result)))
        best: tuple[int, Permutation, set[Node]] | None = None
        for perm in _candidates(values, group[0].result.rank, spatial):
            links = _links(group, values, followers, perm, spatial)
            cut = _minimum_cut(group, links)
            gain = _cost(links, set()) - cut.cost
            if best is None or gain > best[0]:
                best = gain, perm, cut.permuted
        if best is not None:
            yield from ((node, best[1]) for node in best[2])


def _groups(followers: dict[Node, list[Value]]) -> Iterator[list[Node]]:
    """Movable nodes of one rank that are connected through the values that they share."""
    seen: set[Node | tuple[Value, int]] = set()
    for start in followers:
        if start in seen:
            continue
        seen.add(start)
        group, rank = [start], start.result.rank
        for node in group:
            for value in (*followers[node], node.result):
                if value.rank != rank or (value, rank) in seen or ops.all_constant(value):
                    continue
                seen.add((value, rank))
                readers = (user for user in value.users if value in followers.get(user, ()))
                for other in (value.node, *readers):
                    if other in followers and other not in seen and other.result.rank == rank:
                        seen.add(other)
                        group.append(other)
        yield group


def _suited(node: Node | None, value: Value, spatial: _Plan) -> list[Permutation | None]:
    """Each permutation of a value that its producer or reader gives or takes at no cost.

    None stands for one that is tied to the present order.
    """
    if node is None:
        return [None]
    op, found = node.op, []
    if isinstance(op, ops.Spatial) and value in (op.x, node.result):
        found = [spatial[node]]
    elif isinstance(op, ops.Transpose) and node is value.node:
        before = spatial.get(op.x.node) if op.x.node else None
        found = [permute(invert(op.perm), before) if before else invert(op.perm)]
    elif isinstance(op, ops.Transpose):
        after = (spatial.get(user) for user in node.result.users)
        found = [permute(op.perm, perm) if perm else op.perm for perm in after]
    return [None if is_identity(perm) else perm for perm in found] or [None]


def _candidates(values: list[Value], rank: int, spatial: _Plan) -> list[Permutation]:
    """The permutations that suit the most neighbours."""
    votes = Counter(
        perm
        for value in values
        if value.rank == rank and not ops.all_constant(value)
        for node in (value.node, *value.users)
        for perm in _suited(node, value, spatial)
        if perm
    )
    return [perm for perm, _ in votes.most_common(_CANDIDATES_TRIED)]


def _links(
    group: list[Node],
    values: list[Value],
    followers: dict[Node, list[Value]],
    perm: Permutation,
    spatial: _Plan,
) -> list[Link]:
    sides = {None: _Side.AS_IS, perm: _Side.PERMUTED}
    inside = set(group)
    links = []
    for value in values:
        if value.rank == 0 or ops.all_constant(value):
            continue
        cost = _transpose_cost(value.shape, perm)
        members: set[Node | _Side] = set()
        for node in (value.node, *value.users):
            if node in inside and (node is value.node or value in followers[node]):
                members.add(node)
            elif value.rank != len(perm):
                members.add(_Side.AS_IS)
            elif not _takes_either(node, value, perm, is_free=cost == 1):
                members.update(sides[p] for p in _suited(node, value, spatial) if p in sides)
        links.append(Link(frozenset(members), cost))
    for node in group:
        # Runtimes have these for the last axis, and transpose behind our back for any other.
        op = node.op
        if isinstance(op, ops.Softmax | ops.LogSoftmax) and op.axis == len(perm) - 1 != perm[-1]:
            links.append(Link(frozenset({node, _Side.AS_IS}), _transpose_cost(op.x.shape, perm)))
    return [link for link in links if len(link.members) > 1]


def _takes_either(node: Node | None, value: Value, perm: Permutation, is_free: bool) -> bool:
    if node is None or not isinstance(node.op, ops.Reshape):
        return False
    return is_free or (node is not value.node and absorbs(node, perm))


@lru_cache(1 << 8)
def _transpose_cost(sizes: tuple[Dim, ...], perm: Permutation) -> int:
    """The elements moved. Moving only unit axes is a reshape, which costs a token 1."""
    shape = (1,) * (len(perm) - len(sizes)) + sizes
    order = [axis for axis in perm if shape[axis] != 1]
    if order == sorted(order):
        return 1
    return 100 * max(dims.typical(dims.product(shape)), 1)


def _cost(links: list[Link], permuted: set[Node]) -> int:
    def is_cut(link: Link) -> bool:
        return len({member is _Side.PERMUTED or member in permuted for member in link.members}) > 1

    return sum(link.cost for link in links if is_cut(link))


def _minimum_cut(group: list[Node], links: list[Link]) -> _Cut:
    """Of equal cuts, the one that permutes most, since the permuted order is the target's."""
    sides = {member for link in links for member in link.members if isinstance(member, _Side)}
    if _Side.PERMUTED not in sides:
        return _Cut(0, set())
    if _Side.AS_IS not in sides:
        return _Cut(0, set(group))
    # Any cut severs a link, so one that severs only the cheapest is the best. That settles
    # plain networks, and spares them the import of networkx.
    for permuted in (set(group), set()):
        if (cost := _cost(links, permuted)) <= min(link.cost for link in links):
            return _Cut(cost, permuted)

    cost, near = minimum_cut(links, _Side.PERMUTED, _Side.AS_IS)
    return _Cut(cost, near.intersection(group))
