"""The built-in converters. Importing this package registers them."""

from irgraph.frontends.tensorflow.ops import (  # noqa: F401
    arithmetic,
    bits,
    cells,
    complex_numbers,
    detection,
    diagonals,
    images,
    indexing,
    linear,
    movement,
    normalization,
    quantization,
    ragged,
    reductions,
    sampling,
    segments,
    shapes,
    signal,
    sparse,
    windows,
)
