"""The nested lists, tuples and dicts in which Keras passes tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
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


def leaves(tree: Any) -> list[Any]:
    """Like `flatten`, but it also looks at the bounds of slices."""
    parts = ([x.start, x.stop, x.step] if isinstance(x, slice) else [x] for x in flatten(tree))
    return [leaf for part in parts for leaf in part]


def substitute(tree: Any, kind: type, replacement: Any) -> Any:
    """The tree with `replacement(leaf)` for each leaf of one type, in slices too."""

    def replace(leaf: Any) -> Any:
        if isinstance(leaf, slice):
            return slice(*map(replace, (leaf.start, leaf.stop, leaf.step)))
        return replacement(leaf) if isinstance(leaf, kind) else leaf

    return map_leaves(replace, tree)


def rebuilt(tree: Any, rule: Callable[[Any], Any] = lambda branch: None) -> Any:
    """A copy in plain containers, from the top down. A branch becomes what `rule` gives, if any."""
    if (replacement := rule(tree)) is not None:
        return replacement
    if isinstance(tree, Mapping):
        return {key: rebuilt(item, rule) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(rebuilt(item, rule) for item in tree)
    return tree


def dicts_in(tree: Any) -> Iterator[dict[str, Any]]:
    """The dicts at every depth."""
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for item in tree if isinstance(tree, list | tuple) else ():
        yield from dicts_in(item)


def map_shapes(function: Callable[[Any], Any], tree: Any) -> Any:
    """Like `map_leaves`, for the shapes that a layer was built for. An unknown one is None."""
    if isinstance(tree, Mapping):
        return {key: map_shapes(function, tree[key]) for key in sorted(tree)}
    if not isinstance(tree, list | tuple):
        return function(None)
    is_nested = any(isinstance(item, list | tuple | Mapping) for item in tree)
    return [map_shapes(function, item) for item in tree] if is_nested else function(tree)
