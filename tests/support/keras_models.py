"""Small Keras 3 and tf_keras models with random weights, checked against Keras itself."""

import tempfile
import warnings
from pathlib import Path

import numpy as np

import irgraph
from tests.support.numerics import TARGETS, assert_close, check_targets

REAL_RUNTIMES = [target for target in TARGETS if target != "numpy"]
"""Give it as `without` where another test already takes the same ops to the targets."""

# The first sample has these sizes where the model leaves them free; the second has the others.
BATCH_SIZES = (2, 3)
FREE_SIZES = ((9, 8, 7, 6), (12, 11, 10, 9))


def randomize(model, seed=0):
    """Give every float weight, bias and statistic a value that would show a mistake."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        dtype = str(getattr(weight.dtype, "name", weight.dtype))
        shape = tuple(weight.shape)
        if not dtype.startswith("float"):
            continue
        if any(word in weight.name for word in ("variance", "stddev", "scale")):
            values = rng.uniform(0.5, 1.5, shape)
        else:
            values = rng.normal(0, 0.5 if len(shape) < 2 else np.prod(shape[:-1]) ** -0.5, shape)
        weight.assign(np.asarray(values, dtype))
    for layer in model._flatten_layers():
        # Normalization computes with copies of its weights.
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()
    return model


def random_inputs(model, sample=0):
    """An array for each input. Integers lie in [0, 5), so that some are padding."""
    rng = np.random.default_rng(100 + sample)
    arrays = []
    for tensor in model.inputs:
        fallback = (BATCH_SIZES[sample], *FREE_SIZES[sample])
        shape = [fallback[axis] if size is None else size for axis, size in enumerate(tensor.shape)]
        dtype = np.dtype(getattr(tensor.dtype, "name", tensor.dtype))
        if dtype.kind == "f":
            arrays.append(rng.normal(0, 1.5, shape).astype(dtype))
        else:
            arrays.append(rng.integers(0, 5, shape).astype(dtype))
    return arrays


def predict(model, inputs):
    """Keras's outputs as a flat list, for a flat list of inputs."""
    import keras
    import tensorflow as tf

    structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
    tensors = [tf.constant(array) for array in inputs]
    if structure is None:
        packed = tensors[0] if len(tensors) == 1 else tensors
    else:
        packed = tf.nest.pack_sequence_as(structure, tensors)
    return [np.asarray(y) for y in keras.tree.flatten(model(packed, training=False))]


def samples_of(model, inputs=None):
    """(inputs, Keras's outputs) for each list of `inputs`; by default for two seeded sizes."""
    inputs = inputs or [random_inputs(model, sample) for sample in range(len(BATCH_SIZES))]
    return [(arrays, predict(model, arrays)) for arrays in inputs]


def save(model, path):
    """Save in the format that the suffix names, without Keras's advice against .h5."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.save(str(path))
    return path


def check_model(model, inputs=None, *, files=(".keras", ".h5"), without=(), seed=0, **options):
    """Randomise a model and compare it with Keras; gives the results by target.

    The first of `files` goes to every target. The others and the live model are evaluated with
    NumPy, since they lift to the same ops. A `seed` of None leaves the weights as they are.
    """
    if seed is not None:
        randomize(model, seed)
    samples = samples_of(model, inputs)
    with tempfile.TemporaryDirectory() as folder:
        first, *others = [*(save(model, Path(folder, f"model{end}")) for end in files), model]
        results = check_targets(first, samples, without=without, **options)
        for source in others:
            graph = irgraph.load(source, **options)
            for arrays, expected in samples:
                assert_close(irgraph.evaluate(graph, *arrays), expected, str(source))
    return results
