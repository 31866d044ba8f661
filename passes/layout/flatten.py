"""A transpose before a Flatten only shuffles the inputs of the Dense after it."""

from dataclasses import replace
from typing import cast

from irgraph import Node, Op, Rewriter, Value, ops
from irgraph.ir.axes import Permutation, invert
from irgraph.ir.dims import product


def absorb_transpose_into_dense(op: ops.Dense, b: Rewriter) -> Value | None:
    between: list[Node] = []
    flat = op.x
    while flat.node and isinstance(flat.node.op, ops.Unary):
        between.append(flat.node)
        flat = flat.node.op.x
    flatten = flat.producer(ops.Reshape)
    transpose = flatten and flatten.x.producer(ops.Transpose)
    if not (flatten and transpose and flat.node and absorbs(flat.node, transpose.perm)):
        return None
    if not transpose.moves_data:
        return None
    kept = flat.rank - 1
    factors = flatten.x.shape[kept:]
    rows = b.reshape(b.reorder(op.weight, op.weight_layout, "IO"), (*factors, -1))
    source_order = [axis - kept for axis in invert(transpose.perm)[kept:]]
    rows = b.reshape(b.transpose(rows, (*source_order, len(factors))), (product(factors), -1))
    x = b.reshape(transpose.x, flat.shape)
    for node in reversed(between):
        b.origin = node.origin
        x = b.emit(replace(cast(ops.Unary, node.op), x=x))
    b.origin = b.node.origin
    return b.emit(replace(op, x=x, weight=rows, weight_layout="IO"))


def absorbs(node: Node, perm: Permutation) -> bool:
    """Whether the node is a Flatten that makes a transpose of its operand by `perm` free."""
    op = node.op
    if not isinstance(op, ops.Reshape) or not 1 < len(op.shape) < op.x.rank:
        return False
    kept = len(op.shape) - 1
    return (
        op.shape[:kept] == op.x.shape[:kept]
        and perm[:kept] == tuple(range(kept))
        and all(isinstance(size, int) for size in op.x.shape[kept:])
        and _feeds_only_dense(node.result)
    )


def _feeds_only_dense(flat: Value) -> bool:
    pending = [flat]
    while pending:
        value = pending.pop()
        for user in value.users:
            op: Op = user.op
            if isinstance(op, ops.Unary):
                pending.append(user.result)
            elif not (isinstance(op, ops.Dense) and op.x is value and ops.all_constant(op.weight)):
                return False
    return True
