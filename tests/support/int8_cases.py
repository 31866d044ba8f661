"""The cases of the ops that round their input at run time."""

import numpy as np

from irgraph import ops
from tests.support.op_cases import case


def _levels(b, *shape):
    return b.weight(*shape, low=-64, high=64, dtype=np.int8)


def _dense(b, x):
    return ops.DynamicDense(x, _levels(b, 5, 4), b.weight(4, low=0.1), b.weight(4))


def _lstm(b, x, scale):
    weights = _levels(b, 3, 8), _levels(b, 2, 8), b.weight(8)
    return ops.DynamicLSTM(x, *weights, scale=scale, recurrent_scale=scale)


case("dynamic_dense", _dense, "f32[n,3,5]")
case("dynamic_lstm", _lstm, "f32[n,t,3]", "f32[8] 0.002:0.01")
