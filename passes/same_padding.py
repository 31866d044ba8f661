"""TensorFlow's "same" padding, made explicit."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from irgraph import Builder, RewritePass, Rewriter, RuleFunction, Value, ops
from irgraph.ir.axes import spatial_axes


@dataclass(frozen=True)
class ResolveSamePadding(RewritePass):
    """Replace "same" and "valid" padding by explicit, possibly lopsided pads.

    Where the pads depend on a free size, "same" stays if the target's `automatic` mode is right
    for it. Otherwise a Pad computes them at run time.
    """

    automatic: bool = False

    def rules(self) -> Iterable[RuleFunction]:
        return self._resolve, _resolve_transposed

    def _resolve(self, op: ops.Conv | ops.Pool, b: Rewriter) -> Value | None:
        if not isinstance(op.pads, str):
            return None
        if op.pads == "valid":
            return b.emit(_unpadded(op, op.x))
        sizes = zip(op.windows, op.spatial_shape, strict=True)
        fixed = tuple([pads for window, size in sizes if (pads := window.fixed_same_pads(size))])
        if len(fixed) == len(op.strides):
            return b.emit(replace(op, pads=fixed))
        if self.automatic and all(w.dilation == 1 and w.kernel >= w.stride for w in op.windows):
            return None
        return _pad_at_run_time(op, b)


def _resolve_transposed(op: ops.ConvTranspose, b: Rewriter) -> Value | None:
    if not isinstance(op.pads, str):
        return None
    pads, extra = op.borders()
    return b.emit(replace(op, pads=pads, output_padding=extra))


def _unpadded(op: ops.Conv | ops.Pool, x: Value) -> ops.Conv | ops.Pool:
    return replace(op, x=x, pads=((0, 0),) * len(op.strides))


def _pad_at_run_time(op: ops.Conv | ops.Pool, b: Builder) -> Value:
    pads = dict(zip(spatial_axes(op.layout), op.pads_for(op.spatial_shape), strict=True))
    fill = -math.inf if isinstance(op, ops.MaxPool) else 0.0
    result = b.emit(_unpadded(op, b.pad(op.x, pads, value=fill)))
    if not isinstance(op, ops.AveragePool) or op.count_pads:
        return result
    shape = [size if axis in pads else 1 for axis, size in enumerate(op.x.shape)]
    real_share = b.emit(_unpadded(op, b.pad(b.full(shape, 1, op.x.dtype), pads)))
    return b.div(result, real_share)
