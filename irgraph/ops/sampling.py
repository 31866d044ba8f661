"""Random numbers that a model draws at inference."""

from __future__ import annotations

from typing import Literal

import numpy as np

from irgraph.ir.dims import Shape
from irgraph.ir.op import Env, Op
from irgraph.ir.types import Array, DType, TensorType
from irgraph.records import record


@record
class Random(Op):
    """Float32 numbers, new on every run: uniform in [0, 1), or standard normal."""

    shape: Shape
    distribution: Literal["uniform", "normal"]

    foldable = False
    bounded = False

    def infer(self) -> TensorType:
        self.require(self.distribution in ("uniform", "normal"), "it is uniform or normal")
        return TensorType(DType.F32, self.shape)

    def evaluate(self, env: Env) -> Array:
        generator, shape = np.random.default_rng(), env.shape(self.shape)
        draw = generator.random if self.distribution == "uniform" else generator.standard_normal
        return draw(shape, np.float32)
