"""Constant and shape folding."""

from irgraph import Op, Rewriter, Value, ops, rule


@rule
def fold_constants(op: Op, b: Rewriter) -> tuple[Value, ...] | None:
    """Compute at compile time what depends only on constants and sizes."""
    if not op.foldable or not all(map(_is_known, op.operands)):
        return None
    results = b.emit_all(op)  # The builder folds whatever it can.
    return results if all(map(_is_known, results)) else None


def _is_known(value: Value) -> bool:
    return bool(value.producer(ops.Constant) or value.producer(ops.Sizes))
