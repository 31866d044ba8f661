"""A share of the sweep. With IRGRAPH_SWEEP=all, as `make sweep` sets it, the whole."""

import itertools
import os
import re

import pytest

import irgraph
from irgraph.frontends.keras.functions.table import FUNCTIONS, Function
from tests.keras.test_functions import build, recorded
from tests.support.tf_cases import CASES
from tests.sweep import keras_functions, keras_layers, tensorflow_ops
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
    "uint8": ["ops.less(x, 300)", "ops.greater(x, -1)", "ops.mod(x, 300)"],
    "float16": ["ops.equal(x, 0.1)"],
    "int8": ["ops.matmul(s, ops.swapaxes(x, 1, 2))"],
    "uint32": ["x[:, :, 0] + i"],
    "int64": ["x % p", "ops.isclose(x, y, 0.3, 0.5)", "ops.arctan2(x, 0.1)", "ops.vdot(x, y)"],
}
OF_LAYERS = {
    "float32": "GRU MultiHeadAttention ThresholdedReLU",
    "float64": "RandomCrop",
    "int32": "Average",
    "int64": "LeakyReLU",
}
CRASH_WHEN_EMPTY = ("QuantizeV2",)
"""TensorFlow itself aborts the process on these."""
ALIASES = ("ops.hard_swish", "ops.swish", "tf.swish")
"""A model records these under their other names."""


def share(names, usual, dtypes=DTYPES):
    """Every name on every dtype, or else the usual ones and one in 150 of the others."""
    everything = list(itertools.product(names, dtypes))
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
    for size in "nt" if dtype == "float32" and name not in CRASH_WHEN_EMPTY else ():
        found = (found or []) + (tensorflow_ops.check(CASES[name], dtype, empty=size) or [])
    assert not unexplained(name, dtype, found or [])


@pytest.mark.parametrize(("call", "dtype"), share(keras_functions.CALLS, OF_KERAS))
def test_keras_function(call, dtype):
    found = keras_functions.check(call, dtype)
    assert found is not None or call not in OF_KERAS.get(dtype, [])
    assert not unexplained(call, dtype, found or [])


@pytest.mark.parametrize(("name", "dtype"), share(keras_layers.CLASSES, OF_LAYERS))
def test_keras_layer(name, dtype):
    found = keras_layers.check(name, dtype)
    assert found is not None or name not in OF_LAYERS.get(dtype, "").split()
    assert not unexplained(name, dtype, found or [])


@pytest.mark.parametrize(("name", "dtype"), share(keras_layers.OPTIONS, {}, ["float32", "uint8"]))
def test_keras_layer_options(name, dtype):
    assert not unexplained(name, dtype, keras_layers.check(name, dtype) or [])


def test_no_function_of_keras_escapes(monkeypatch):
    """test_op_converters.py and test_layer_table.py see to the ops and the layers."""
    reached, call = set(), Function.__call__

    def noting(function, *arguments):
        reached.add(function.implementation)
        return call(function, *arguments)

    monkeypatch.setattr(Function, "__call__", noting)
    for package in set(keras_functions.CALLS.values()):
        calls = [text for text, owner in keras_functions.CALLS.items() if owner is package]
        irgraph.load(build(package, recorded, calls))
    # No model records a function of the Keras 2 backend, or one that takes only shapes.
    # Random numbers have no edge values to compare; their distributions have a test of their own.
    recordable = {
        name: function
        for name, function in FUNCTIONS.items()
        if name.startswith(("ops.", "tf.")) and not re.search("random|truncated_normal", name)
    }
    missed = {
        name for name, function in recordable.items() if function.implementation not in reached
    }
    unsaved = {"ops.dtype", "ops.ndim", "ops.shape", "ops.zeros", "tf.zeros", "tf.einsum"}
    assert missed == {*unsaved, *ALIASES}
