"""A plugin's primitive op, on the built-in targets."""

from dataclasses import dataclass

import numpy as np
import pytest

import irgraph
from tests.support.numerics import check_targets


@dataclass(frozen=True)
class CubeRoot(irgraph.Op):
    x: irgraph.Value

    def infer(self):
        return self.x.type

    def evaluate(self, env):
        return np.cbrt(env[self.x])


@irgraph.emits("onnx", CubeRoot)
def _(op, e):
    root = e.op("Pow", e.op("Abs", op.x), e.literal(1 / 3, op.x.dtype))
    return e.op("Mul", e.op("Sign", op.x), root)


@irgraph.emits("caffe2", CubeRoot)
def _(op, e):
    return e.op("Cbrt", op.x)


@irgraph.emits("pytorch", CubeRoot)
def _(op, e):
    return f"{e[op.x]}.sign() * {e[op.x]}.abs().pow(1 / 3)"


def graph(dtype):
    return irgraph.parse(f"graph(%x: {dtype}[n,3]) {{ %y = cube_root(%x)  return %y }}")


def test_each_target_writes_it():
    x = np.float32([[-8, 0, 27], [1, 1e-6, 5]])
    check_targets(graph("f32"), [([x], [np.cbrt(x)])])


def test_other_types_are_refused():
    with pytest.raises(irgraph.UnsupportedError, match="cannot compute cube_root in float64"):
        irgraph.compile(graph("f64"), "onnx")
