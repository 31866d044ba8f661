"""The IR as data: sizes, types, tensors and graphs. Its public names are in `irgraph`."""

from irgraph.ir import axes, dims

__all__ = ["axes", "dims"]
