"""How each op is written in PyTorch. Importing this package fills the table."""

from irgraph.backends.pytorch.ops import (
    arithmetic,
    control_flow,
    indexing,
    movement,
    networks,
    sampling,
    sequences,
    transformers,
)
from irgraph.backends.pytorch.table import TABLE

__all__ = [
    "TABLE",
    "arithmetic",
    "control_flow",
    "indexing",
    "movement",
    "networks",
    "sampling",
    "sequences",
    "transformers",
]
