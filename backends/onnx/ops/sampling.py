"""Random numbers."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.onnx.emitter import Emitter
from irgraph.backends.onnx.schema import Wire
from irgraph.backends.onnx.table import emits


@emits(ops.Random)
def _random(op: ops.Random, e: Emitter) -> Wire:
    blank = e.op("ConstantOfShape", e.sizes.vector(op.shape))
    return e.op(f"Random{op.distribution.capitalize()}Like", blank)
