"""Exact rewrites into the few ops that IDEEP runs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from irgraph import ops
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder
from irgraph.transform.rewriting import Rewriter, RuleFunction


def _is_image_convolution(op: ops.Conv) -> bool:
    plain = (op.layout, op.weight_layout, op.x.dtype) == ("NCHW", "OIHW", DType.F32)
    return plain and ops.all_constant(op.weight, op.bias)


def _even_out_pads(op: ops.Conv, b: Rewriter) -> Value | None:
    """IDEEP pads both ends alike, so give the kernel a tap of zeros where a pad is missing."""
    if not _is_image_convolution(op) or isinstance(op.pads, str) or max(op.dilations) > 1:
        return None
    if max(abs(before - after) for before, after in op.pads) != 1:
        return None
    missing = [(max(pair) - pair[0], max(pair) - pair[1]) for pair in op.pads]
    weight = b.pad(op.weight, dict(enumerate(missing, start=2)))
    return b.emit(replace(op, weight=weight, pads=tuple((max(p), max(p)) for p in op.pads)))


def _bound_by_convolutions(op: ops.Clip, b: Rewriter) -> Value | None:
    """IDEEP has no Clip, but min(y, c) is y - relu(y - c): without rounding, for a whole c."""
    conv = op.x.producer(ops.Conv)
    if conv is None or not _is_image_convolution(conv) or 1 in op.x.shape[1:]:
        return None
    if op.low != 0 or op.high <= 0 or not float(op.high).is_integer():
        return None
    positive = b.emit(ops.Relu(op.x))
    excess = b.emit(ops.Relu(_per_channel(b, positive, 1, -op.high)))
    return b.add(_per_channel(b, excess, -1, 0), positive)


def _per_channel(b: Builder, x: Value, scale: float, shift: float) -> Value:
    """x * scale + shift, as a convolution that IDEEP can fuse with what follows."""
    channels = x.shape[1]
    assert isinstance(channels, int)
    conv = ops.Conv(
        x,
        b.constant(np.full((channels, 1, 1, 1), scale, np.float32)),
        b.constant(np.full(channels, shift, np.float32)),
        layout="NCHW",
        weight_layout="OIHW",
        strides=(1, 1),
        dilations=(1, 1),
        pads=((0, 0), (0, 0)),
        groups=channels,
    )
    return b.emit(conv)


IDEEP_RULES: tuple[RuleFunction, ...] = (_even_out_pads, _bound_by_convolutions)
