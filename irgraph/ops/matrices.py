"""Functions of square matrices."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.op import Env, Op
from irgraph.ir.types import Array, TensorType
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value


@record
class Determinant(Op):
    """The determinant of each matrix on the last two axes."""

    x: Value

    def infer(self) -> TensorType:
        x = self.x
        self.require(x.rank >= 2 and x.dtype.is_float, "x must hold matrices of floats")
        self.require(dims.may_equal(*x.shape[-2:]), "the matrices must be square")
        return TensorType(x.dtype, x.shape[:-2])

    def evaluate(self, env: Env) -> Array:
        return np.asarray(np.linalg.det(env[self.x].astype(np.float64)))

    def work(self) -> Dim:
        return self.x.type.size * self.x.shape[-1]
