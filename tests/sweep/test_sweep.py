"""A share of the sweep. With IRGRAPH_SWEEP=all, as `make sweep` sets it, the whole."""

import itertools
import os

import pytest

from tests.support.tf_cases import CASES
from tests.sweep import keras_functions, tensorflow_ops
from tests.sweep.edges import DTYPES
from tests.sweep.known import unexplained

# Formulas and kernels that have been wrong at these edges.
OF_TENSORFLOW = {
    "float32": "Acosh Asinh Atan2 Bucketize Erfc FloorDiv FloorMod Max Maximum Mod Sign",
    "float64": "LeakyRelu",
    "int32": "Prod Sum",
    "int64": "Mean Sum",
    "uint8": "Mean MaxPoolV2",
}
OF_KERAS = {
    "float32": ["ops.hypot(x, y)", "ops.logaddexp(x, y)", "ops.logsumexp(s, 1)"],
    "int64": ["x % p", "ops.isclose(x, y, 0.3, 0.5)"],
}


def share(names, usual):
    """Every name on every dtype, or else the usual ones and one in 150 of the others."""
    everything = list(itertools.product(names, DTYPES))
    if os.environ.get("IRGRAPH_SWEEP") == "all":
        return everything
    listed = {
        dtype: each.split() if isinstance(each, str) else each for dtype, each in usual.items()
    }
    chosen = [(name, dtype) for dtype, each in listed.items() for name in each]
    return list(dict.fromkeys(chosen + everything[::150]))


@pytest.mark.parametrize(("name", "dtype"), share(CASES, OF_TENSORFLOW))
def test_tensorflow_op(name, dtype):
    found = tensorflow_ops.check(CASES[name], dtype)
    assert found is not None or name not in OF_TENSORFLOW.get(dtype, "").split()
    if dtype == "float32":
        found = (found or []) + (tensorflow_ops.check(CASES[name], dtype, empty=True) or [])
    assert not unexplained(name, dtype, found or [])


@pytest.mark.parametrize(("call", "dtype"), share(keras_functions.CALLS, OF_KERAS))
def test_keras_function(call, dtype):
    found = keras_functions.check(call, dtype)
    assert found is not None or call not in OF_KERAS.get(dtype, [])
    assert not unexplained(call, dtype, found or [])
