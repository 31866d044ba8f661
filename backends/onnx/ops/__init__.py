"""How each op is written. Importing this package fills the table."""

from irgraph.backends.onnx.ops import (
    control_flow,
    elementwise,
    indexing,
    movement,
    numeric,
    quantized,
    recurrent,
    sampling,
    spatial,
    strings,
    transformers,
)
from irgraph.backends.onnx.table import TABLE

__all__ = [
    "TABLE",
    "control_flow",
    "elementwise",
    "indexing",
    "movement",
    "numeric",
    "quantized",
    "recurrent",
    "sampling",
    "spatial",
    "strings",
    "transformers",
]
