"""`irgraph.port`: a source's weights in the user's own PyTorch module, with no map of names."""

from irgraph.porting.modules.report import PortReport
from irgraph.porting.modules.transfer import port

__all__ = ["PortReport", "port"]
