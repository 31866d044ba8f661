"""The built-in converters. Importing this package registers them."""

from irgraph.frontends.tensorflow.ops import (  # noqa: F401
    activations,
    arithmetic,
    bits,
    blocks,
    cells,
    colors,
    complex_numbers,
    convolution,
    detection,
    indexing,
    linear,
    movement,
    normalization,
    pooling,
    quantization,
    reductions,
    resizing,
    shapes,
    signal,
    slicing,
)
