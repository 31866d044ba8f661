"""Tensor functions, and the layers in which a functional model records their calls."""

from irgraph.frontends.keras.functions import (  # noqa: F401  (each fills the table)
    arithmetic,
    images,
    indexing,
    linear,
    nn,
    reductions,
    sampling,
    shapes,
    signals,
)
