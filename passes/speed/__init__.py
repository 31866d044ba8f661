"""Exact rewrites that save work, and that runtimes do not find by themselves.

Sibling 1x1 convolutions and attention's three projections stay apart: splitting a merged result
costs as much as the merge saves, and takes tensors out of ONNX Runtime's blocked layout.
"""

from irgraph import Pass
from irgraph.passes.speed.channels import AlignChannels
from irgraph.passes.speed.pointwise import SwapPointwise
from irgraph.passes.speed.projections import FoldIntoProjections
from irgraph.passes.speed.strides import HoistStrides

LESS_WORK: tuple[Pass, ...] = (SwapPointwise(), HoistStrides())
"""The passes that save arithmetic on any target. They run before the layout is chosen."""

__all__ = ["LESS_WORK", "AlignChannels", "FoldIntoProjections"]
