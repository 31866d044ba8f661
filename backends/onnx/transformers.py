"""Transformers as the standard operators take them, or else as ONNX Runtime can fuse them."""

from __future__ import annotations

import math
from dataclasses import replace

from irgraph import ops
from irgraph.backends.onnx.ops.transformers import FIRST_OPSET, table_shapes
from irgraph.ir.graph import Value
from irgraph.transform.rewriting import Rewriter, RuleFunction, rule


def lowerings(opset: int) -> list[RuleFunction]:
    if opset >= FIRST_OPSET:
        return [_expand_bias, _expand_tables]
    return [_attention_as_exported, _rms_norm_with_power]


def _expand_bias(op: ops.Attention, b: Rewriter) -> Value | None:
    if op.bias is None:
        return None
    whole = b.broadcast_to(op.bias, (*op.bias.shape[:2], op.query.shape[2], op.key.shape[2]))
    return None if whole is op.bias else b.emit(replace(op, bias=whole))


def _expand_tables(op: ops.Rotary, b: Rewriter) -> Value | None:
    shape = next(iter(table_shapes(op).values()), None)
    if shape is None or op.cos.shape == op.sin.shape == shape:
        return None
    return b.emit(ops.Rotary(op.x, b.broadcast_to(op.cos, shape), b.broadcast_to(op.sin, shape)))


def _attention_as_exported(op: ops.Attention, b: Rewriter) -> Value | None:
    """The optimiser takes any quotient of the scores for the usual one, so no other goes there."""
    size = op.query.shape[3]
    if not isinstance(size, int) or not math.isclose(op.scale**2 * size, 1, rel_tol=1e-6):
        return None
    return op.weigh(b, b.div(op.products(b, op.query), 1 / op.scale)) if op.scale > 0 else None


def _rms_norm_with_power(op: ops.RMSNorm, b: Rewriter) -> Value:
    return op.from_squares(b, b.binary(ops.Pow, op.x, 2))


@rule
def zero_after_projection(op: ops.Dense, b: Rewriter) -> Value | None:
    """Zero the attention of a wholly masked sample behind the layer that projects it.

    The optimiser wants nothing between the two, but does not mind what is added to the product.
    """
    merge = op.x.sole_producer(ops.Reshape)
    turn = merge and merge.x.sole_producer(ops.Transpose)
    zeroing = turn and turn.x.sole_producer(ops.Mul)
    if not (turn and zeroing and op.bias and zeroing.x.sole_producer(ops.Attention)):
        return None
    batch = op.x.shape[0]
    if op.x.rank != 3 or turn.perm[0] != 0 or zeroing.y.shape != (batch, 1, 1, 1):
        return None
    heads = b.reshape(b.transpose(zeroing.x, turn.perm), op.x.shape)
    product = b.emit(ops.Dense(heads, op.weight, None, op.weight_layout))
    excess = b.mul(product, b.sub(1, b.reshape(zeroing.y, (batch, 1, 1))))
    return b.add(product, b.sub(op.bias, excess))
