"""The cases of the Keras layers, with other dtypes and data."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import keras
import numpy as np

import irgraph
from tests.keras import layer_cases
from tests.support.keras_models import predict, random_inputs, randomize, save
from tests.sweep.edges import families, mismatches

LAYERS = {
    str(case): case
    for case in layer_cases.COMMON + layer_cases.KERAS3_ONLY
    if case.dtype == "float32"
}


def check(name, dtype):
    """The mismatches, or None if Keras does not run the layer on inputs of this dtype."""
    try:
        model = randomize(replace(LAYERS[name], dtype=dtype).build(keras))
    except (TypeError, ValueError):
        return None
    rng, samples, drawn = np.random.default_rng(0), {}, families(dtype)
    if dtype == "float32":
        # A variance that is computed as E[x * x] - E[x] * E[x] cancels here.
        drawn["offset"] = lambda rng, shape: rng.normal(100, 1, shape)
    for family, draw in drawn.items():
        arrays = [np.asarray(draw(rng, x.shape), dtype) for x in random_inputs(model)]
        try:
            samples[family] = arrays, predict(model, arrays)
        except Exception:
            continue  # It has no kernel for the dtype, or rejects these values.
    with tempfile.TemporaryDirectory() as folder:
        load = partial(irgraph.load, save(model, Path(folder, "model.keras")))
        # The layer computes in float32 whatever its input is.
        return list(mismatches(load, samples, "float32")) if samples else None
