"""What the customary name of a stored tensor says about it."""

from __future__ import annotations

import re
from collections.abc import Iterable

# The customary last part of a name, and that of the same tensor in Keras.
_SYNONYMS = {
    "weights": "kernel",
    "weight": "kernel",
    "filters": "kernel",
    "w": "kernel",
    "depthwise_weights": "depthwise_kernel",
    "pointwise_weights": "pointwise_kernel",
    "biases": "bias",
    "b": "bias",
    "embedding": "embeddings",
}
LEAVES = frozenset(
    {*_SYNONYMS.values(), "recurrent_kernel", "gamma", "beta", "moving_mean", "moving_variance"}
)

_DECORATION = re.compile(r"(:0|/\.ATTRIBUTES/VARIABLE_VALUE)$")


def plain(name: str) -> str:
    """A stored name without what TensorFlow appends to every one."""
    return _DECORATION.sub("", name)


def split(name: str) -> tuple[str, str]:
    """The folder, and the last part as Keras would spell it."""
    folder, _, leaf = plain(name).rpartition("/")
    spelling = leaf.lstrip("_").lower()
    spelling = _SYNONYMS.get(spelling, spelling)
    return folder, spelling if spelling in LEAVES else leaf


def joined(*parts: str) -> str:
    return "/".join(filter(None, parts))


def separable_folders(names: Iterable[str]) -> set[str]:
    """The folders that hold both kernels of a separable convolution, which is two layers."""
    return {folder for folder, leaf in map(split, names) if leaf == "pointwise_kernel"}
