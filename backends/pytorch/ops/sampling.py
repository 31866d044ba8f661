"""Random numbers."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.pytorch.emitter import Emitter
from irgraph.backends.pytorch.syntax import as_tuple, call
from irgraph.backends.pytorch.table import emits


@emits(ops.Random)
def _random(op: ops.Random, e: Emitter) -> str:
    draw = "torch.rand" if op.distribution == "uniform" else "torch.randn"
    return call(draw, as_tuple(e.sizes(op.shape)), device=e.device)
