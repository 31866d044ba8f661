"""`irgraph weights`: a source's tensors in another framework's names and orders."""

from irgraph.porting.weights.export import export_weights
from irgraph.porting.weights.table import WeightTable

__all__ = ["WeightTable", "export_weights"]
