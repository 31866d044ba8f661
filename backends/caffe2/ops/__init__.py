"""How each op is written in Caffe2's operators. Importing this package fills the table."""

from irgraph.backends.caffe2.ops import (
    elementwise,
    indexing,
    layers,
    loops,
    movement,
    reductions,
    sampling,
)
from irgraph.backends.caffe2.table import TABLE

__all__ = [
    "TABLE",
    "elementwise",
    "indexing",
    "layers",
    "loops",
    "movement",
    "reductions",
    "sampling",
]
