"""BatchNorm at inference."""

from dataclasses import replace

from irgraph import Rewriter, Value, ops, rule
from irgraph.passes.affine import is_small_offset, sole_linear_producer


@rule
def batch_norm_to_scale_bias(op: ops.BatchNorm, b: Rewriter) -> Value | None:
    """Turn BatchNorm's four vectors into one scale and one bias."""
    if not ops.all_constant(op.scale, op.bias, op.mean, op.variance):
        return None
    # A layer has already rounded what it gives, but data from elsewhere may be exact.
    if sole_linear_producer(op.x) or is_small_offset(b.mul(op.mean, op.gain(b))):
        return op.decompose(b)
    centred = b.sub(op.x, b.along(op.mean, op.axis, op.x.rank))
    return replace(op, x=centred, mean=b.full(op.mean.shape, 0, op.x.dtype)).decompose(b)
