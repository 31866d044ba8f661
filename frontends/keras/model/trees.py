"""The nested lists, tuples and dicts in which Keras passes tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def _is_sequence(tree: Any) -> bool:
    # A named tuple is a record, and so a leaf.
    return type(tree) in (list, tuple)


def flatten(tree: Any) -> list[Any]:
    """The leaves, in Keras's order: that of a dict's sorted keys."""
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree)]
    return [leaf for item in tree for leaf in flatten(item)] if _is_sequence(tree) else [tree]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same structure with other leaves. They are visited in the order of `flatten`."""
    if isinstance(tree, dict):
        mapped = {key: map_leaves(function, tree[key]) for key in sorted(tree)}
        return {key: mapped[key] for key in tree}
    if _is_sequence(tree):
        return type(tree)(map_leaves(function, item) for item in tree)
    return function(tree)
