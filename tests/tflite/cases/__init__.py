"""One small model for each operator and each of its options."""

from tests.tflite.cases import graphs, layers, quantized, tables, tensors  # noqa: F401
from tests.tflite.cases.quantized import GRID
from tests.tflite.cases.table import CASES, fused, window

__all__ = ["CASES", "GRID", "fused", "window"]
