"""The cases of the Keras layers, with other dtypes and data."""

import tempfile
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tf_keras

import irgraph
from tests.keras import layer_cases, layer_table
from tests.support.keras_models import predict, random_inputs, randomize, save
from tests.sweep.edges import families, mismatches, with_empty_batch

# Augmentation does nothing at inference, and text has no edge values of these kinds.
_WITHOUT_EDGES = {*layer_table.KERAS3_AUGMENTATIONS, "StringLookup", "TextVectorization"}

CLASSES = {
    kind: build for kind, build in layer_table.examples().items() if kind not in _WITHOUT_EDGES
}
"""One model for each class that the frontend knows."""
OPTIONS = {
    str(case): layer_table.builder(case, package)
    for package, cases in (
        (keras, layer_cases.COMMON + layer_cases.KERAS3_ONLY),
        (tf_keras, layer_cases.KERAS2_ONLY),
    )
    for case in cases
}
"""The feed-forward classes again, with each of their options."""


def check(name, dtype):
    """The mismatches, or None if Keras does not run the layer on inputs of this dtype."""
    try:
        model = randomize((CLASSES | OPTIONS)[name](dtype))
    except (TypeError, ValueError):
        return None
    rng, samples, drawn = np.random.default_rng(0), {}, with_empty_batch(families(dtype))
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
