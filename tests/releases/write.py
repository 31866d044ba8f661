"""Runs inside one release, so it keeps to Python 3.7: `write.py MODULE FOLDER`.

For each case in FOLDER/cases.json that the release can build and run, it saves the model, with
random weights, and the model's inputs and outputs.
"""

# ruff: noqa: B905
import importlib
import json
import math
import os
import sys
import warnings

import numpy as np
import tensorflow as tf

warnings.simplefilter("ignore")
keras = importlib.import_module(sys.argv[1])
IS_KERAS3 = keras.__version__.startswith("3.")
FREE_SIZES = (3, 9, 8, 7, 6)


def w(*shape):
    return np.random.RandomState(len(shape)).normal(0, 0.5, shape).astype("float32")


def array(rng, shape, dtype, kind):
    shape = [size or free for size, free in zip(shape, FREE_SIZES)]
    if kind == "unit":
        return rng.uniform(0.05, 0.95, shape).astype(dtype)
    if kind == "pixels":
        return rng.randint(0, 256, shape).astype(dtype)
    data = rng.normal(0, 1.5, shape) if "float" in dtype else rng.randint(0, 5, shape)
    if kind == "padded":
        data[0, -2:] = data[1, :2] = data[2, 1] = 0
    return (data * (1e-7 if kind == "tiny" else 1)).astype(dtype)


def randomized(model, rng):
    arrays = model.get_weights()
    weights = [each for layer in model.layers for each in layer.weights]
    for index, (old, weight) in enumerate(zip(arrays, weights)):
        if old.dtype.kind == "f":
            is_positive = np.all(old == 1) or "var" in weight.name
            new = rng.uniform(0.5, 1.5, old.shape) if is_positive else rng.normal(0, 0.5, old.shape)
            arrays[index] = np.asarray(new, old.dtype)
    model.set_weights(arrays)
    for layer in model.layers:
        if type(layer).__name__ == "Normalization" and hasattr(layer, "finalize_state"):
            layer.finalize_state()
    return model


def write(case, stem):
    rng = np.random.RandomState(0)
    specs = case["inputs"]
    inputs = {n: keras.layers.Input(batch_shape=tuple(s[0]), dtype=s[1]) for n, s in specs.items()}
    scope = dict(inputs, keras=keras, L=keras.layers, K=keras.backend, tf=tf, np=np, math=math, w=w)
    scope["ops"] = getattr(keras, "ops", None)
    exec(case["setup"], scope)
    outputs = tf.nest.flatten(eval(case["code"], scope))
    model = randomized(keras.Model(list(inputs.values()), outputs), rng)
    arrays = [array(rng, *spec) for spec in specs.values()]
    # First, since a layer that is pinned to training changes its weights as it runs.
    model.save(stem + (".keras" if IS_KERAS3 else ".h5"))
    fed = arrays if arrays[1:] else arrays[0]
    if keras.__version__.startswith("2.3.1") or not tf.executing_eagerly():
        results = model.predict_on_batch(fed)
    else:
        results = model(tf.nest.map_structure(tf.constant, fed), training=False)
    named = {f"out_{i}": np.asarray(y) for i, y in enumerate(tf.nest.flatten(results))}
    np.savez(stem + ".npz", **named, **{f"in_{i}": x for i, x in enumerate(arrays)})


def main(folder):
    with open(os.path.join(folder, "cases.json")) as file:
        cases = json.load(file)
    for key, case in cases.items():
        stem = os.path.join(folder, key)
        try:
            write(case, stem)
        except Exception as error:
            with open(stem + ".absent", "w") as file:
                file.write(repr(error))
        if not tf.executing_eagerly():
            keras.backend.clear_session()


main(sys.argv[2])
