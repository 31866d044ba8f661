"""The built-in converters. Importing this package registers them."""

from irgraph.frontends.tensorflow.ops import (  # noqa: F401
    arithmetic,
    bits,
    cells,
    complex_numbers,
    detection,
    images,
    indexing,
    linear,
    movement,
    normalization,
    quantization,
    reductions,
    shapes,
    signal,
    windows,
)
