"""Moving a source's weights into a model that somebody wrote by hand for another framework."""

from irgraph.porting.errors import PortError
from irgraph.porting.modules import PortReport, port
from irgraph.porting.weights import WeightTable, export_weights

__all__ = ["PortError", "PortReport", "WeightTable", "export_weights", "port"]
