"""Random numbers."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.caffe2.emitter import Emitter
from irgraph.backends.caffe2.net import Blob
from irgraph.backends.caffe2.table import emits


@emits(ops.Random)
def _random(op: ops.Random, e: Emitter) -> Blob:
    kind = "UniformFill" if op.distribution == "uniform" else "GaussianFill"
    return e.op(kind, e.sizes.vector(op.shape), input_as_shape=1)
