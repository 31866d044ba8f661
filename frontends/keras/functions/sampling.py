"""Random numbers. A compiled model draws from the same distribution, but not the same numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irgraph.formulas import sampling
from irgraph.frontends.keras.functions.arguments import Size, Sizes, as_tensor
from irgraph.frontends.keras.functions.table import define
from irgraph.ir.dims import Shape
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


def _tensors(b: Builder, dtype: DType, *items: Any) -> list[Value]:
    return [b.cast(as_tensor(b, item, dtype), dtype) for item in items]


def _define_bell(spellings: str, draw: Callable[[Builder, Shape, DType], Value]) -> None:
    @define(spellings)
    def bell(
        b: Builder,
        shape: Sizes,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: DType = DType.F32,
        seed: int | None = None,
    ) -> Value:
        centre, spread = _tensors(b, dtype, mean, stddev)
        return b.add(b.mul(draw(b, shape, dtype), spread), centre)


_define_bell("tf.random.normal tf.random_normal K.random_normal", sampling.normal)
_define_bell(
    "tf.random.truncated_normal tf.truncated_normal K.truncated_normal", sampling.truncated_normal
)


@define("tf.random.uniform tf.random_uniform K.random_uniform")
def _uniform(
    b: Builder,
    shape: Sizes,
    minval: Any = 0,
    maxval: Any = 1,
    dtype: DType = DType.F32,
    seed: int | None = None,
) -> Value:
    low, high = _tensors(b, dtype, minval, maxval)
    if dtype.is_integer:
        return sampling.integers(b, shape, low, high)
    return b.add(b.mul(sampling.uniform(b, shape, dtype), b.sub(high, low)), low)


@define("K.random_bernoulli K.random_binomial")
def _bernoulli(
    b: Builder, shape: Sizes, p: Any = 0.0, dtype: DType = DType.F32, seed: int | None = None
) -> Value:
    return b.cast(b.less(sampling.uniform(b, shape), *_tensors(b, DType.F32, p)), dtype)


@define("tf.random.categorical")
def _categorical(
    b: Builder, logits: Value, num_samples: Size, dtype: DType = DType.I64, seed: int | None = None
) -> Value:
    return b.cast(sampling.categorical(b, logits, num_samples), dtype)
