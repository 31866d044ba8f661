"""BatchNorm at inference."""

from irgraph import Rewriter, Value, ops, rule


@rule
def batch_norm_to_scale_bias(op: ops.BatchNorm, b: Rewriter) -> Value | None:
    """Turn BatchNorm's four vectors into one scale and one bias."""
    return op.decompose(b) if ops.all_constant(op.scale, op.bias, op.mean, op.variance) else None
