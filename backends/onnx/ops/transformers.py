"""Attention, RMS normalisation and rotary embedding, which ONNX has from opset 23 on."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.onnx.emitter import Emitter
from irgraph.backends.onnx.ops.numeric import filled
from irgraph.backends.onnx.schema import Wire
from irgraph.backends.onnx.table import emits, since
from irgraph.ir.dims import Shape
from irgraph.ir.graph import Value

FIRST_OPSET = 23


def _expanded(e: Emitter, x: Value, shape: Shape) -> Wire:
    return e[x] if x.shape == shape else e.op("Expand", x, e.sizes.vector(shape))


def _has_one_batch(op: ops.Attention) -> bool:
    return op.query.shape[0] == op.key.shape[0] == op.value.shape[0] and op.scale > 0


@emits(ops.Attention, when=_has_one_batch, versions=since(FIRST_OPSET))
def _attention(op: ops.Attention, e: Emitter) -> Wire:
    # ONNX Runtime broadcasts a bias over the batch and the heads only.
    cells = op.query.shape[2], op.key.shape[2]
    bias = op.bias and _expanded(e, op.bias, (*op.bias.shape[:2], *cells))
    return e.op("Attention", op.query, op.key, op.value, bias, scale=float(op.scale))


@emits(
    ops.RMSNorm,
    when=lambda op: op.scale or isinstance(op.x.shape[-1], int),
    versions=since(FIRST_OPSET),
)
def _rms_norm(op: ops.RMSNorm, e: Emitter) -> Wire:
    scale = op.scale or filled(e, op.x.shape[-1:], 1, op.x.dtype)
    return e.op("RMSNormalization", op.x, scale, axis=-1, epsilon=float(op.epsilon))


def _heads_axis(op: ops.Rotary) -> int | None:
    """ONNX gives all heads of a token the same angles."""
    if op.x.rank != 4 or op.cos.shape != op.sin.shape or 2 * op.cos.shape[3] != op.x.shape[3]:
        return None
    fitting = (axis for axis in (2, 1) if op.cos.shape[axis] == 1)
    return next((axis for axis in fitting if isinstance(op.x.shape[axis], int)), None)


@emits(ops.Rotary, when=_heads_axis, versions=since(FIRST_OPSET))
def _rotary(op: ops.Rotary, e: Emitter) -> Wire:
    axis, shape = _heads_axis(op) or 0, op.x.shape
    per_token = op.x.type.with_sizes({axis: 1, 3: op.cos.shape[3]}).shape
    tables = [
        e.op("Squeeze", _expanded(e, table, per_token), e.integers([axis]))
        for table in (op.cos, op.sin)
    ]
    if axis == 1:
        return e.op("RotaryEmbedding", op.x, *tables)
    batch, length, heads, size = shape
    assert isinstance(heads, int)
    merged = batch, length, heads * size
    turned = e.op("RotaryEmbedding", e.reshape(op.x, shape, merged), *tables, num_heads=heads)
    return e.reshape(turned, merged, shape)
