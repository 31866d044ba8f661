"""The cases of Keras's tensor functions, with other dtypes and data."""

import tempfile
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tf_keras

import irgraph
from tests.keras import function_cases as cases
from tests.keras.test_functions import recorded, tensor_names
from tests.support.keras_models import predict, save
from tests.sweep.edges import families, mismatches, with_empty_batch

CALLS = {
    call: package
    for package, groups in ((tf_keras, cases.TENSORFLOW), (keras, cases.KERAS_OPS))
    for calls in groups.values()
    for call in calls
    if package is keras or "..." not in call  # tf_keras cannot write an ellipsis into this format.
}


def check(call, dtype):
    """The mismatches, or None if Keras does not run the call on this dtype."""
    package, names = CALLS[call], tensor_names([call])
    if names == ["i"] and dtype != "float32":
        return None
    usual = dict(zip(names, cases.arrays(names, 0), strict=True))
    inputs = {
        x: package.Input(usual[x].shape[1:], dtype="int32" if x == "i" else dtype) for x in names
    }
    try:
        model = package.Model(
            list(inputs.values()), keras.tree.flatten(recorded(package, call, inputs))
        )
    except Exception:
        return None
    rng, samples = np.random.default_rng(0), {}
    for family, draw in with_empty_batch(families(dtype)).items():
        arrays = [np.asarray(draw(rng, a.shape), dtype) for a in usual.values()]
        arrays = [usual[x][: len(a)] if x == "i" else a for x, a in zip(names, arrays, strict=True)]
        try:
            samples[family] = arrays, predict(model, arrays)
        except Exception:
            continue  # It has no kernel for the dtype, or rejects these values.
    with tempfile.TemporaryDirectory() as folder:
        load = partial(irgraph.load, save(model, Path(folder, "model.keras")))
        return list(mismatches(load, samples, dtype)) if samples else None
