"""Removing what only training needs."""

from irgraph import Rewriter, Value, ops, rule


@rule
def remove_dropout(op: ops.TrainingNoise, b: Rewriter) -> Value:
    """Remove Dropout and other noise, which do nothing at inference."""
    return op.x
