"""The cheapest way to put each of many things on one of two sides."""

from collections.abc import Collection, Hashable, Iterable
from typing import Any, NamedTuple


class Link(NamedTuple):
    """A cost that is paid unless all members end up on one side."""

    members: Collection[Any]
    cost: int


def minimum_cut(links: Iterable[Link], first: Hashable, second: Hashable) -> tuple[int, set[Any]]:
    """The least cost, and what is then on the side of `first`: of equal cuts, as much as can be."""
    import networkx

    index: dict[Hashable, int] = {first: 0, second: 1}
    network: networkx.DiGraph[int] = networkx.DiGraph()
    network.add_nodes_from(index.values())
    for number, link in enumerate(links):
        # Edges with no capacity cannot be cut, so a link is paid for once, however it is split.
        entry, exit_ = -2 * number - 1, -2 * number - 2
        network.add_edge(entry, exit_, capacity=link.cost)
        for member in (index.setdefault(member, len(index)) for member in link.members):
            network.add_edges_from([(member, entry), (exit_, member)])
    flow, (near, _) = networkx.minimum_cut(network, 0, 1)
    return int(flow), {member for member, number in index.items() if number in near}
