"""Putting together the layers that a source stores as a product and a sum."""

from collections.abc import Iterable
from dataclasses import replace

from irgraph import RewritePass, Rewriter, RuleFunction, Value, ops
from irgraph.passes.affine import channel_axis, match_affine, sole_linear_producer


class FormLayers(RewritePass):
    """Turn a product with a constant matrix into Dense, and give layers the bias added to them."""

    def rules(self) -> Iterable[RuleFunction]:
        return _matmul_to_dense, _attach_bias


def _matmul_to_dense(op: ops.MatMul, b: Rewriter) -> Value | None:
    if op.y.rank != 2 or not op.y.dtype.is_float or not ops.all_constant(op.y):
        return None
    b.relabel = True
    dense = b.emit(ops.Dense(op.x, op.y))
    return dense if dense.type.agrees_with(b.result.type) else None


def _attach_bias(op: ops.Add, b: Rewriter) -> Value | None:
    if not any(map(sole_linear_producer, op.operands)):
        return None
    affine = match_affine(op, b)
    layer = affine and sole_linear_producer(affine.x)
    if not (affine and affine.bias and layer) or layer.bias is not None:
        return None
    axis = channel_axis(layer)
    if not affine.runs_along(axis) or affine.bias.shape != (affine.x.shape[axis],):
        return None
    b.origin = affine.x.node.origin if affine.x.node else None
    return b.emit(replace(layer, bias=affine.bias))
