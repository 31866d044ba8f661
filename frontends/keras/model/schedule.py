"""The order in which Keras runs a model's calls. It shows only where a layer removes a mask."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from irgraph.frontends.common.traversal import post_order

CallKey: TypeAlias = tuple[str, int]
"""A layer's name and the number of its call."""


def keras_order(
    parents: Mapping[CallKey, Sequence[CallKey]], outputs: Sequence[CallKey]
) -> list[CallKey]:
    """The calls farthest from an output come first, and equals as Keras's search meets them."""
    depths: dict[CallKey, int] = {}
    layer_depths: dict[str, int] = {}
    order = post_order([*outputs, *parents], lambda key: parents.get(key, ()))
    for key in filter(parents.__contains__, reversed(order)):
        depth = max(depths.get(key, 0), layer_depths.get(key[0], 0))
        depths[key] = layer_depths[key[0]] = depth
        for parent in parents[key]:
            depths[parent] = max(depths.get(parent, 0), depth + 1)
    return sorted(depths, key=lambda key: -depths[key])
