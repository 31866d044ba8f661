"""Each shared formula gives TensorFlow's numbers through the Keras and the TensorFlow frontend."""

import cProfile
import inspect
import pkgutil
from importlib import import_module

import keras
import pytest
import tensorflow as tf
import tf_keras

import irgraph
from irgraph import formulas
from irgraph.formulas.arithmetic import BINARY, UNARY
from irgraph.frontends.tensorflow.convert import converters
from tests.keras import function_cases as cases
from tests.keras.test_functions import REAL_RUNTIMES, build, recorded, tensor_names
from tests.support.keras_models import randomize, samples_of, save
from tests.support.numerics import check_targets
from tests.support.tf_tracing import trace

# The calls of elementwise formulas that are not tf.math.<name>(p) or tf.math.<name>(x, p).
IRREGULAR = {
    "acosh": "tf.acosh(p + 1)",
    "div": "x / p",
    "div_no_nan": "tf.math.divide_no_nan(x, tf.round(y))",
    "floor_div": "x // p",
    "floor_mod": "x % p",
    "logical_and": "(x > 0) & (y > 0)",
    "logical_not": "~(x > 0)",
    "logical_or": "(x > 0) | (y > 0)",
    "mul": "x * y",
    "mul_no_nan": "tf.math.multiply_no_nan(x, tf.round(y))",
    "neg": "-x",
    "pow": "p ** x",
    "sub": "x - y",
    "truncate_div": "tf.truncatediv(x, p)",
    "truncate_mod": "tf.truncatemod(x, p)",
    **{name: f"tf.nn.{name}(x)" for name in ("elu", "relu", "relu6", "selu")},
}
ELEMENTWISE = [
    *(IRREGULAR.get(name, f"tf.math.{name}(p)") for name in UNARY),
    *(IRREGULAR.get(name, f"tf.math.{name}(x, p)") for name in BINARY),
]
OF_TF_KERAS = cases.lines("""
    tf.gather(x, i, axis=2, batch_dims=1); tf.gather_nd(x, [[0, 1]]); tf.one_hot(i, 4, 2.0, -1.0)
    tf.linalg.band_part(s, 1, 2); tf.split(x, [1, -1], 1); tf.nn.local_response_normalization(m, 1)
    tf.compat.v1.image.resize_bicubic(m, (5, 4), True); tf.range(1, tf.shape(s)[1], 2)
    tf.reverse_sequence(x, i[:, 0], 1); tf.norm(x, axis=1); tf.signal.frame(x, 3, 2)
    tf.tensor_scatter_nd_update(x[0], [[3], [1]], y[0, :2]); tf.scatter_nd(i[:, :1], x, (7, 5, 6))
    tf.linalg.diag(x); tf.slice(s, [0, 1, 2], [-1, 3, -1]); tf.boolean_mask(x, i > 1)
    tf.unique(i[0])
""")
OF_KERAS = cases.lines("""
    ops.cumprod(s, 1); ops.any(x > 1, 2); ops.all(x > -1, 2); ops.argmax(x, 1); ops.var(s, 1)
    ops.normalize(x); ops.rms_normalization(x, w(6)); ops.layer_normalization(x, w(5), axis=1)
    ops.digitize(x, np.array([-1.0, 0.0, 2.0])); ops.segment_sum(x[0], i[0], 6); s[:, -2:1:-2, 3]
    ops.slice_update(x, (0, 1, 2), y[:, :2, :3]); ops.squeeze(x[:, :1], 1); ops.tile(s, (1, 2, 3))
    ops.repeat(s, 2, 1); ops.flip(s, 1); ops.roll(s, -2, 1); ops.roll(x, 2, 1); ops.tril(s, 1)
    ops.matmul(s, w(6)); ops.einsum("...c,cd", s, w(6, 2)); ops.cross(x[..., :3], y[..., 3:])
    ops.diagonal(x, 2, 1, 2); ops.fft((x, y)); ops.rfft(x, 8); ops.irfft((x, y), 9)
    ops.conv(m, ops.mean(x) * w(3, 2, 3, 4), 2, "same"); ops.depthwise_conv(m, w(3, 2, 3, 2))
    ops.conv_transpose(m, w(3, 2, 4, 3), 2, "same"); ops.max_pool(m, (3, 2), 2, "same")
    ops.adaptive_average_pool(f, (3, 4)); ops.image.extract_patches(m, (3, 2))
    ops.image.extract_patches(m, 3, 2, padding="same"); ops.image.resize(m, (5, 4), "bicubic")
    ops.image.rgb_to_hsv(m); ops.image.hsv_to_rgb(m); ops.softmax(x, (1, 2))
    ops.bincount(i[0]); ops.nonzero(x > 0)
    ops.dot_product_attention(m, m * 2, m + 1, is_causal=True)
    keras.layers.MelSpectrogram(8, 2, num_mel_bins=3, power_to_db=False)(ops.reshape(x, (-1, 30)))
""")
# Keras files hold a subscript as it was typed, and none of the ops that need the others.
TENSORFLOW_ONLY = {"inverse_permutation", "reshape", "row_ids", "strided_key", "true_positions"}
TENSORFLOW_ONLY |= {"sample", "shifted"}
# Keras has no counterpart of the first two. Random numbers and strings need other comparisons.
TESTED_APART = ("quantization", "detection", "sampling", "text")
# Only text layers reach these from Keras, in keras/test_text_and_selection.py.
OF_TABLES_AND_RAGGED_ROWS = {"look_up", "places_in_rows", "row_splits", "segment_sizes"}


def public_formulas():
    modules = [
        import_module(f"{formulas.__name__}.{found.name}")
        for found in pkgutil.iter_modules(formulas.__path__)
        if found.name not in TESTED_APART
    ]
    return {
        function.__code__: name
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not function.__name__.startswith(("_", "<"))
    }


def both_ways(package, calls, folder):
    """Check a model's file and its TensorFlow graph; give the code that each of them ran."""
    model = randomize(build(package, recorded, calls))
    samples = samples_of(model, [cases.arrays(tensor_names(calls), sample) for sample in (0, 1)])
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in model.inputs]
    traced = tf.function(lambda *inputs: model(list(inputs)), autograph=False)

    reached = []
    for source in (save(model, folder / "model.keras"), traced.get_concrete_function(*specs)):
        with cProfile.Profile() as profile:
            check_targets(source, samples, without=REAL_RUNTIMES)
        reached.append({entry.code for entry in profile.getstats()})
    return reached


def test_every_formula_through_both_frontends(tmp_path):
    runs = [
        both_ways(tf_keras, ELEMENTWISE + OF_TF_KERAS, tmp_path),
        both_ways(keras, OF_KERAS, tmp_path),
    ]
    by_keras, by_tensorflow = (set().union(*codes) for codes in zip(*runs, strict=True))

    def only_in_tensorflow(x):
        order = tf.math.top_k(x[0, :, 0], tf.shape(x)[1]).indices
        rows = tf.RaggedTensor.from_row_lengths(x[0, 0], [1, 0, 2])
        crops = tf.image.crop_and_resize(x[..., None], [[0.1, 0.2, 0.9, 1.1]], [0], (3, 2))
        halves = tf.bitwise.right_shift(order, 1)
        return tf.where(x > 0), tf.math.invert_permutation(order), rows.to_tensor(), crops, halves

    with cProfile.Profile() as profile:
        traced = trace(only_in_tensorflow, ["n,t,3"], free=True)
        check_targets(traced.graph_def, traced.samples, without=REAL_RUNTIMES, **traced.options)
    by_tensorflow |= {entry.code for entry in profile.getstats()}
    functions = public_formulas()
    missed = {name for code, name in functions.items() if code not in by_keras}
    assert missed - {"emitting"} - OF_TABLES_AND_RAGGED_ROWS == TENSORFLOW_ONLY
    assert {functions.get(code) for code in by_tensorflow} >= TENSORFLOW_ONLY


def test_a_converter_of_tensorflow_ops_leaves_keras_models_alone(tmp_path, monkeypatch):
    model = build(keras, recorded, ['ops.einsum("btc,bkc->bkt", s, x)'])
    monkeypatch.setattr(converters, "_CONVERTERS", {})
    irgraph.tf_op("Einsum")(lambda op, b, *inputs: pytest.fail("it is no TensorFlow node"))
    check_targets(save(model, tmp_path / "model.keras"), samples_of(model), without=REAL_RUNTIMES)


def test_an_index_outside_its_axis_is_an_error_in_a_lambda(tmp_path):
    x = tf_keras.Input((6,))
    model = tf_keras.Model(x, tf_keras.layers.Lambda(lambda x: x[:, 5])(x))
    model.layers[1].function = lambda x: x[:, 6]
    with pytest.raises(irgraph.ModelError, match="the index 6 is outside an axis of size 6"):
        irgraph.load(save(model, tmp_path / "model.h5"))
