"""Exact rewrites that save work, and that runtimes do not find by themselves."""

from irgraph import Pass
from irgraph.passes.speed.channels import AlignChannels
from irgraph.passes.speed.pointwise import SwapPointwise
from irgraph.passes.speed.projections import FoldIntoProjections
from irgraph.passes.speed.strides import HoistStrides

LESS_WORK: tuple[Pass, ...] = (SwapPointwise(), HoistStrides())
"""The passes that save arithmetic on any target. They run before the layout is chosen."""

__all__ = ["LESS_WORK", "AlignChannels", "FoldIntoProjections"]
