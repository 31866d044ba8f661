"""Rewrites of ops that Caffe2 has, but runs slowly."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from irgraph import ops
from irgraph.backends.caffe2.ideep.rules import IDEEP_RULES
from irgraph.backends.caffe2.lowerings import as_image_convolution
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.rewriting import RewritePass, Rewriter, RuleFunction

# From here on, tanh(softplus(x)) is 1 in float32.
_MISH_SATURATES = 20.0


@dataclass(frozen=True)
class TuneForCaffe2(RewritePass):
    """Replace the ops that Caffe2 runs slowly by faster equivalents."""

    ideep: bool = False

    def rules(self) -> Iterable[RuleFunction]:
        portable = as_image_convolution, _vectorize_elu, _decompose_scalar_loops, _mish_from_one_exp
        return (*portable, *IDEEP_RULES) if self.ideep else portable


def _vectorize_elu(op: ops.Elu, b: Rewriter) -> Value | None:
    """Caffe2's Elu takes one exponential at a time."""
    if op.x.dtype is not DType.F32:
        return None
    decay = b.emit(ops.Exp(b.emit(ops.Clip(op.x, high=0.0))))
    # This is 1 - decay, and is much faster than a subtraction that broadcasts.
    drop = b.emit(ops.HardSigmoid(decay, -1.0, 1.0))
    return b.sub(b.emit(ops.Relu(op.x)), drop if op.alpha == 1 else b.mul(drop, op.alpha))


def _decompose_scalar_loops(op: ops.Selu | ops.Log1p, b: Rewriter) -> Value | None:
    """These too are slower than all their parts together."""
    return op.decompose(b) if op.x.dtype is DType.F32 else None


def _mish_from_one_exp(op: ops.Mish, b: Rewriter) -> Value | None:
    """tanh(softplus(x)) is n / (n + 2), where n is exp(x) * (exp(x) + 2)."""
    if op.x.dtype is not DType.F32:
        return None
    power = b.emit(ops.Exp(b.emit(ops.Clip(op.x, -math.inf, _MISH_SATURATES))))
    n = b.mul(power, b.add(power, 2))
    return b.mul(op.x, b.div(n, b.add(n, 2)))
