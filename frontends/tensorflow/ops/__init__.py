"""The built-in converters. Importing this package registers them."""

from irgraph.frontends.tensorflow.ops import (
    activations,
    arithmetic,
    blocks,
    convolution,
    linear,
    movement,
    normalization,
    pooling,
    reductions,
    shapes,
    slicing,
)

__all__ = [
    "activations",
    "arithmetic",
    "blocks",
    "convolution",
    "linear",
    "movement",
    "normalization",
    "pooling",
    "reductions",
    "shapes",
    "slicing",
]
