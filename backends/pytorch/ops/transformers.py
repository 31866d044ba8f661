"""The parts of a transformer that PyTorch has functions for."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.pytorch.emitter import Emitter
from irgraph.backends.pytorch.syntax import as_tuple, call, number
from irgraph.backends.pytorch.table import FULL_FLOATS, emits
from irgraph.ir.types import DType


@emits(ops.Attention, dtypes=FULL_FLOATS, when=lambda op: op.query.shape[0] == op.key.shape[0])
def _attention(op: ops.Attention, e: Emitter) -> str:
    return call(
        "F.scaled_dot_product_attention",
        *(e[part] for part in (op.query, op.key, op.value)),
        attn_mask=op.bias and e[op.bias],
        scale=number(op.scale, op.query.dtype),
        enable_gqa=op.key.shape[1] != op.query.shape[1] or None,
    )


@emits(ops.RMSNorm, dtypes=FULL_FLOATS)
def _rms_norm(op: ops.RMSNorm, e: Emitter) -> str:
    over = as_tuple(e.sizes(op.x.shape[-1:]))
    weight = op.scale and e[op.scale]
    return call("F.rms_norm", e[op.x], over, weight=weight, eps=number(op.epsilon, DType.F32))
