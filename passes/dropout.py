"""Removing what only training needs."""

from irgraph import Rewriter, Value, ops, rule


@rule
def remove_dropout(op: ops.Dropout, b: Rewriter) -> Value:
    """Remove Dropout, which does nothing at inference."""
    return op.x
