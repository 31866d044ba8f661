"""The layers that take strings, and functions whose sizes the data decide."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import irgraph
from tests.support.numerics import check_targets

CORPUS = ["The cat sat.", "the  dog's\tbowl, the CAT", "Émile sat down", "a dog sat down!"]
TEXTS = np.array([*CORPUS, "", " ?! ", "émile the unheard-of cat\n"], object)[:, None]
WORDS = np.array([["sat", "", "[UNK]"], ["sat down", "Émile", "no"]], object)
VOCABULARY = ["Émile", "sat down", "sat"]


def check(library, layer, x, tmp_path, routes=("file",)):
    dtype = "string" if x.dtype == object else "int64"
    entry = library.Input(x.shape[1:], dtype=dtype)
    model = library.Model(entry, layer(entry))
    samples = [([part], [np.asarray(model(tf.constant(part)))]) for part in (x, x[1:2])]
    model.save(tmp_path / "model.keras")
    sources = {"file": tmp_path / "model.keras", "live": model, "export": tmp_path / "export"}
    if "export" in routes:
        model.export(sources["export"], verbose=False)
    return [check_targets(sources[r], samples, without=("caffe2", "pytorch")) for r in routes]


@pytest.mark.parametrize(
    ("library", "options", "routes"),
    [
        (keras, {"output_sequence_length": 4}, ("file", "export")),
        (keras, {"ngrams": 2, "standardize": None}, ("live",)),
        (
            keras,
            {"output_mode": "tf_idf", "standardize": "lower", "ngrams": (2, 1)},
            ("file", "live"),
        ),
        (keras, {"output_mode": "count", "standardize": None, "split": None}, ("file",)),
        (tf_keras, {"output_mode": "multi_hot", "standardize": None, "max_tokens": 6}, ("file",)),
    ],
)
def test_text_vectorization(library, options, routes, tmp_path):
    layer = library.layers.TextVectorization(**options)
    layer.adapt(CORPUS)
    check(library, layer, TEXTS, tmp_path, routes)


def test_verify_makes_up_sentences():
    entry = keras.Input([1], dtype="string")
    layer = keras.layers.TextVectorization(vocabulary=["cat", "sat"], standardize=None)
    report = irgraph.compile(keras.Model(entry, layer(entry)), "onnx").verify()
    assert ("Keras" in report.reference, report.warnings) == (True, ())


@pytest.mark.parametrize(
    "options", [{}, {"mask_token": ""}, {"output_mode": "multi_hot"}, {"output_mode": "one_hot"}]
)
def test_string_lookup(options, tmp_path):
    x = WORDS.reshape(-1, 1) if options.get("output_mode") == "one_hot" else WORDS
    check(keras, keras.layers.StringLookup(vocabulary=VOCABULARY, **options), x, tmp_path)


def test_ids_become_labels(tmp_path):
    layer = keras.layers.StringLookup(vocabulary=VOCABULARY, mask_token="", invert=True)
    check(keras, layer, np.arange(-1, 7).reshape(4, 2), tmp_path)


def test_hashed_buckets_are_refused():
    entry = keras.Input([1], dtype="string")
    layer = keras.layers.StringLookup(vocabulary=VOCABULARY, num_oov_indices=2)
    with pytest.raises(irgraph.UnsupportedError, match="hash function"):
        irgraph.load(keras.Model(entry, layer(entry)))


def test_selections_and_scatters():
    x, ids = keras.Input([3]), keras.Input([], dtype="int32")
    places = keras.ops.expand_dims(ids, 1)
    outputs = [
        keras.ops.segment_max(x, ids, 5),
        keras.ops.scatter(places, x, (5, 3)),
        keras.ops.scatter_update(x, places, -x, "min"),
        keras.ops.bincount(ids, minlength=2),
        keras.layers.Lambda(lambda x: x[x > 0], output_shape=())(x),
    ]
    model = keras.Model([x, ids], outputs)
    inputs = [
        np.random.default_rng(0).normal(size=(5, 3)).astype("float32"),
        np.int32([3, 0, 3, 1, 0]),
    ]
    check_targets(model, [(inputs, [np.asarray(y) for y in model(inputs)])])


K, SCALE, WIDTH = tf_keras.backend, 2.5, 2


def test_const_gives_a_lambda_its_globals(tmp_path):
    x = keras.Input([4])
    model = keras.Model(x, keras.layers.Lambda(lambda x: x[:, :WIDTH] * SCALE)(x))
    model.save(path := tmp_path / "model.keras")
    data = np.float32([[1, 2, 3, 4]])
    check_targets(path, [([data], [np.asarray(model(data))])], consts={"SCALE": 2.5, "WIDTH": 2})
    with pytest.raises(irgraph.UnsupportedError, match="--const SCALE=VALUE"):
        irgraph.load(path, consts={"WIDTH": 2})
    with pytest.raises(irgraph.UsageError, match="no layer HEIGHT"):
        irgraph.load(path, consts={"SCALE": 2.5, "WIDTH": 2, "HEIGHT": 1})


def test_recorded_samplers_have_tensorflows_distributions():
    x = tf_keras.Input([4])
    draws = [
        tf.random.normal(tf.shape(x), 1.0, 2.0),
        tf.random.truncated_normal(tf.shape(x), -1.0, 0.5),
        tf.random.uniform(tf.shape(x), 2.0, 5.0),
        tf.random.categorical(x, 3),
    ]
    model, logits = tf_keras.Model(x, draws), np.tile(np.float32([0, 2, -1, 1]), (20_000, 1))
    levels = np.linspace(0.05, 0.95, 7)
    for found, wanted in zip(
        irgraph.compile(model, "onnx").run(logits), model(logits), strict=True
    ):
        np.testing.assert_allclose(
            np.quantile(found, levels), np.quantile(wanted, levels), atol=0.1
        )


def test_a_lambda_may_sample(tmp_path):
    x = tf_keras.Input([4])
    noisy = lambda x: x + K.random_normal(K.shape(x), stddev=0.5)  # noqa: E731
    tf_keras.Model(x, tf_keras.layers.Lambda(noisy)(x)).save(tmp_path / "model.h5")
    (y,) = irgraph.compile(tmp_path / "model.h5", "onnx").run(np.ones((5000, 4), "float32"))
    np.testing.assert_allclose([y.mean(), y.std()], [1, 0.5], atol=0.03)
