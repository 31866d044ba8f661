"""Searching a source's graph, without a call stack that grows with it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from irgraph.errors import ModelError

T = TypeVar("T")


def reachable(roots: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> list[T]:
    """The roots and all that they lead to, each once, the nearest first."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for item in found:
        found += (each for each in dict.fromkeys(neighbours(item)) if each not in seen)
        seen.update(found[len(seen) :])
    return found


def post_order(roots: Iterable[T], sources: Callable[[T], Iterable[T]]) -> list[T]:
    """The same, depth first, each after its sources. Raises if a layer is among its own."""
    is_finished: dict[T, bool] = {}
    order = []
    stack = [(root, False) for root in roots][::-1]
    while stack:
        item, is_ready = stack.pop()
        if is_ready:
            is_finished[item] = True
            order.append(item)
        elif item not in is_finished:
            is_finished[item] = False
            stack += [(item, True), *[(source, False) for source in sources(item)][::-1]]
        elif not is_finished[item]:
            raise ModelError(f"the layer {item} depends on its own output")
    return order
