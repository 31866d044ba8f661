"""Random numbers. A compiled model draws from the same distribution, but not the same numbers."""

from __future__ import annotations

from irgraph.formulas import sampling
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_DISTRIBUTIONS = {
    "RandomUniform": sampling.uniform,
    "RandomStandardNormal": sampling.normal,
    "TruncatedNormal": sampling.truncated_normal,
}


def _ignore_seeds(op: TFOp) -> None:
    """They say where the stream of numbers starts; each run still draws new ones."""
    for name in ("seed", "seed2"):
        op.attribute(name, 0)


@tf_op(*_DISTRIBUTIONS)
def floats(op: TFOp, b: Builder, shape: Value) -> Value:
    _ignore_seeds(op)
    return _DISTRIBUTIONS[op.type](b, op.sizes(shape), op.attribute("dtype", DType.F32))


@tf_op("RandomUniformInt")
def integers(op: TFOp, b: Builder, shape: Value, low: Value, high: Value) -> Value:
    _ignore_seeds(op)
    return sampling.integers(b, op.sizes(shape), low, high)


@tf_op("Multinomial")
def categorical(op: TFOp, b: Builder, logits: Value, num_samples: Value) -> Value:
    _ignore_seeds(op)
    classes = sampling.categorical(b, logits, op.size(num_samples))
    return b.cast(classes, op.attribute("output_dtype", DType.I64))


@tf_op("RandomShuffle")
def shuffle(op: TFOp, b: Builder, x: Value) -> Value:
    _ignore_seeds(op)
    return sampling.shuffle(b, x) if x.rank else x
