"""What several targets ask of an op before they write it."""

from __future__ import annotations

from collections.abc import Sequence
from types import UnionType

import numpy as np

from irgraph import ops
from irgraph.ir.axes import channels_first
from irgraph.ir.op import Op
from irgraph.ops.regions import Nesting

USUAL_SLIDING = 'channels first, and no "same" padding with dilation or gaps between the windows'


def is_channels_first(op: ops.Spatial) -> bool:
    return op.layout == channels_first(op.x.rank)


def has_usual_weight(op: ops.Convolution) -> bool:
    """Whether the channels are first, and the weight is OIHW, or IOHW if transposed."""
    channels = "IO" if isinstance(op, ops.ConvTranspose) else "OI"
    return is_channels_first(op) and op.weight_layout == channels + op.layout[2:]


def slides_as_usual(op: ops.Sliding) -> bool:
    """Runtimes get "same" wrong with dilation, or where the windows leave gaps."""
    if not (has_usual_weight(op) if isinstance(op, ops.Convolution) else is_channels_first(op)):
        return False
    return op.pads != "same" or all(w.dilation == 1 and w.kernel >= w.stride for w in op.windows)


def begins_then_ends(pads: Sequence[tuple[int, int]]) -> list[int]:
    return [pair[end] for end in (0, 1) for pair in pads]


def whole_factors(op: ops.Resize) -> list[int] | None:
    """How many times each axis grows, if those are fixed whole numbers."""
    factors = []
    for source, target in zip(op.spatial_shape, op.sizes, strict=True):
        factor = target // source if source != 0 else 0
        if not isinstance(factor, int) or factor < 1 or factor * source != target:
            return None
        factors.append(factor)
    return factors


def repeats_cells(op: ops.Resize) -> bool:
    """Whether the op only repeats each cell, so that no runtime's rounding can differ."""
    factors = whole_factors(op)
    if op.mode != "nearest" or factors is None or op.coordinates == "align_corners":
        return False
    # TensorFlow multiplies by a float32 reciprocal, and one that is rounded down loses a cell.
    return op.coordinates == "half_pixel" or all(float(np.float32(1 / k)) * k >= 1 for k in factors)


# Protobuf's readers stop at 100 nested messages, and each body takes three.
_DEEPEST_NESTING = 30
SHALLOW = f"at most {_DEEPEST_NESTING} branches and loops inside one another"


def nesting(op: Op, kinds: type[Op] | UnionType = Nesting) -> int:
    """How many ops of these kinds lie inside one another, from this one down."""
    inner = (nesting(node.op, kinds) for region in op.regions for node in region)
    return isinstance(op, kinds) + max(inner, default=0)


def is_shallow(op: Op) -> bool:
    return nesting(op) <= _DEEPEST_NESTING
