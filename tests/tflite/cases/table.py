"""The table of cases, and what they share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.support.tflite import Lite

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
I0, I1, I2 = map(np.int32, range(3))


@dataclass
class Case:
    build: Callable
    refused_by: tuple = ()
    calls: int = 1

    def model(self):
        m = Lite()
        self.build(m)
        return m


CASES = {}


def case(name, build=None, **facts):
    if build is None:
        return lambda function: case(name, function, **facts)
    assert name not in CASES
    CASES[name] = Case(build, **facts)
    return build


def fused(activation=RELU, **fields):
    return {"fusedActivationFunction": activation, **fields}


def window(padding=SAME, **fields):
    return {"padding": padding, "strideH": 2, "strideW": 1, **fields}


def positive(m, *shape):
    return m.feed(np.abs(m.random(shape)) + np.float32(0.1))


IMAGE, VOLUME = (2, 7, 6, 4), (2, 4, 5, 3, 2)
POOL = window(filterHeight=3, filterWidth=2)
