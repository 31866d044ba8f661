"""Attention, RMS normalisation and rotary embedding, which ONNX has from opset 23 on."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.onnx.emitter import Emitter
from irgraph.backends.onnx.ops.numeric import filled
from irgraph.backends.onnx.schema import Wire
from irgraph.backends.onnx.table import emits, since
from irgraph.ir.dims import Shape

FIRST_OPSET = 23


def _is_standard(op: ops.Attention) -> bool:
    """ONNX Runtime broadcasts a bias over the batch and the heads only."""
    is_whole = op.bias is None or op.bias.shape[2:] == (op.query.shape[2], op.key.shape[2])
    return is_whole and op.query.shape[0] == op.key.shape[0] == op.value.shape[0] and op.scale > 0


@emits(ops.Attention, when=_is_standard, versions=since(FIRST_OPSET))
def _attention(op: ops.Attention, e: Emitter) -> Wire:
    return e.op("Attention", op.query, op.key, op.value, op.bias, scale=float(op.scale))


@emits(
    ops.RMSNorm,
    when=lambda op: op.scale or isinstance(op.x.shape[-1], int),
    versions=since(FIRST_OPSET),
)
def _rms_norm(op: ops.RMSNorm, e: Emitter) -> Wire:
    scale = op.scale or filled(e, op.x.shape[-1:], 1, op.x.dtype)
    return e.op("RMSNormalization", op.x, scale, axis=-1, epsilon=float(op.epsilon))


def table_shapes(op: ops.Rotary) -> dict[int, Shape]:
    """By the axis of the heads. ONNX wants angles for each token, and gives them to all heads."""
    axes = (axis for axis in (2, 1) if op.x.rank == 4 and isinstance(op.x.shape[axis], int))
    return {
        axis: op.x.type.with_sizes({axis: 1, 3: op.x.shape[3] // 2}).shape
        for axis in axes
        if op.cos.shape[axis] == op.sin.shape[axis] == 1
    }


def _heads_axis(op: ops.Rotary) -> int | None:
    shapes = table_shapes(op).items()
    return next((axis for axis, shape in shapes if op.cos.shape == op.sin.shape == shape), None)


@emits(ops.Rotary, when=_heads_axis, versions=since(FIRST_OPSET))
def _rotary(op: ops.Rotary, e: Emitter) -> Wire:
    axis, shape = _heads_axis(op) or 0, op.x.shape
    tables = [e.squeeze(table, axis) for table in (op.cos, op.sin)]
    if axis == 1:
        return e.op("RotaryEmbedding", op.x, *tables)
    batch, length, heads, size = shape
    assert isinstance(heads, int)
    merged = batch, length, heads * size
    turned = e.op("RotaryEmbedding", e.reshape(op.x, shape, merged), *tables, num_heads=heads)
    return e.reshape(turned, merged, shape)
