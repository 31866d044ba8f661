"""Reading the parts of a concatenation directly, as a key-value cache needs it."""

from collections.abc import Iterable
from itertools import accumulate

from irgraph import RewritePass, Rewriter, RuleFunction, Value, ops
from irgraph.ir import dims
from irgraph.ir.axes import invert
from irgraph.passes.movement import drop_idle_concat, merge_reshapes, merge_transposes

# Each reader looks at every part, which would take quadratic time for very many.
_MAX_PARTS = 256


class BypassConcat(RewritePass):
    """Take a slice from the parts that were joined, and join parts in the order that is read."""

    def rules(self) -> Iterable[RuleFunction]:
        return _pick_parts, _join_transposed, merge_reshapes, merge_transposes, drop_idle_concat


def _pick_parts(op: ops.Slice, b: Rewriter) -> Value | None:
    concat = op.x.producer(ops.Concat)
    if not concat or (op.axes, op.steps) != ((concat.axis,), (1,)):
        return None
    if len(concat.values) > _MAX_PARTS:
        return None
    edges: list[dims.Dim] = [0, *accumulate(part.shape[concat.axis] for part in concat.values)]
    start, stop = op.starts[0] or 0, edges[-1] if op.stops[0] is None else op.stops[0]
    if start not in edges or stop not in edges:
        return None
    parts = concat.values[edges.index(start) : edges.index(stop)]
    # Several parts would be copied a second time, unless the whole is no longer needed.
    if len(parts) == 1 or (parts and op.x.user_count == 1):
        joined = b.concat(parts, concat.axis)
        return joined if joined.type.agrees_with(b.result.type) else None
    return None


def _join_transposed(op: ops.Transpose, b: Rewriter) -> Value | None:
    """An input that is turned, extended and turned back is better extended as it is."""
    concat = op.x.producer(ops.Concat)
    if not concat or len(concat.values) != 2 or any(user.op != op for user in op.x.users):
        return None
    past, new = concat.values
    turn = past.producer(ops.Transpose)
    if not turn or turn.x.node is not None or turn.perm != invert(op.perm):
        return None
    return b.concat([turn.x, b.transpose(new, op.perm)], op.perm.index(concat.axis))
