"""The generated module trains as the source does, or a warning says how it does not."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from keras import layers
from keras.src.applications.convnext import StochasticDepth

import irgraph
from tests.support.keras_models import randomize
from tests.support.numerics import assert_close

RANDOM = {
    "noise": lambda x: layers.GaussianNoise(0.3)(x) - layers.GaussianNoise(0.3)(x),
    "gaussian dropout": lambda x: layers.GaussianDropout(0.3)(x),
    "alpha dropout": lambda x: layers.AlphaDropout(0.3)(x),
    "stochastic depth": lambda x: StochasticDepth(0.3)(x),
    "multi-head": lambda x: layers.MultiHeadAttention(2, 3, dropout=0.3)(x, x),
    "grouped": lambda x: layers.GroupQueryAttention(3, 4, 2, dropout=0.3)(x, x),
    "dot": lambda x: layers.Attention(dropout=0.3)([x, x]),
    "additive": lambda x: layers.AdditiveAttention(dropout=0.3)([x, x]),
    "lstm": lambda x: layers.LSTM(2, dropout=0.3, return_sequences=True)(x),
}


def silently(model, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the module predicts")
        return irgraph.compile(model, "pytorch", **options)


@pytest.mark.parametrize("name", RANDOM)
def test_noise_has_the_sources_distribution(name):
    keras.utils.set_random_seed(0)
    torch.manual_seed(0)
    start = keras.Input((3, 4))
    model = randomize(keras.Model(start, RANDOM[name](start)))
    module = silently(model).load()
    x = np.random.default_rng(0).normal(size=(1, 3, 4)).astype("float32").repeat(20_000, 0)

    def ours(x):
        return module(torch.from_numpy(x)).detach().numpy()

    assert_close([ours(x[:1])], [np.array(model(x[:1]))])
    module.train()
    found, expected = (y.reshape(len(x), -1) for y in (ours(x), np.array(model(x, training=True))))
    # The covariances also tell which elements share a draw.
    spread = np.cov(expected.T)
    assert spread.max() > 1e-6
    assert np.abs(np.cov(found.T) - spread).max() < 0.06 * spread.max()
    assert np.abs(found.mean(0) - expected.mean(0)).max() < 0.06 * spread.max() ** 0.5


class Jitter(layers.Layer):
    def call(self, x, training=False):
        return x + keras.random.normal(()) if training else x


def test_what_is_lost_is_named(cli, tmp_path):
    stack = [
        layers.RandomFlip(name="flip"),
        layers.Conv2D(2, 1, kernel_regularizer="l2", name="decayed"),
        layers.BatchNormalization(trainable=False, name="frozen"),
        layers.Reshape((3, 8)),
        layers.LSTM(2, recurrent_dropout=0.2, name="memory"),
    ]
    model = keras.Sequential([keras.Input((3, 4, 1)), *stack])
    model.save(tmp_path / "model.keras")
    status, _, errors = cli(
        "compile", tmp_path / "model.keras", "-t", "pytorch", "-o", tmp_path / "out"
    )
    assert (status, errors[:9]) == (0, "warning: ")
    assert errors.splitlines()[1:] == [
        "  augmentation: flip",
        "  a regularizer: decayed",
        "  trainable=False: frozen",
        "  recurrent_dropout: memory",
    ]
    with pytest.warns(UserWarning, match="when training=True: own"):
        irgraph.compile(keras.Sequential([keras.Input((3,)), Jitter(name="own")]), "pytorch")
    silently(model, fold=True)


@pytest.mark.parametrize("frozen", [True, False])
def test_a_mean_pixel_is_not_learned(frozen, tmp_path):
    v1, rng = tf.compat.v1, np.random.default_rng(0)
    make = tf.constant if frozen else v1.Variable
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, [1, 4, 5, 3]) - tf.constant([3.0, 2, 1], name="mean_pixel")
        x *= v1.Variable([1.0, 2, 3], name="gain", use_resource=False)
        x = tf.nn.conv2d(x, make(rng.random((1, 1, 3, 2), "f4"), name="weights"), 1, "SAME")
        tf.multiply(x, make([1.0, 2], name="gamma"), name="y")
        session.run(v1.global_variables_initializer())
        source = v1.train.Saver().save(session, str(tmp_path / "model"))
        if frozen:
            source = v1.graph_util.convert_variables_to_constants(
                session, graph.as_graph_def(), ["y"]
            )
    module = irgraph.compile(source, "pytorch", outputs="y").load()
    assert [name for name, _ in module.named_buffers()] == ["sub_mean_pixel"]
    assert sum(p.requires_grad for p in module.parameters()) == 3


def test_equal_biases_of_a_graphs_recurrent_layers_stay_apart():
    """They have no name of their own once their loop is raised, and both loops are "while"."""
    stack = [tf_keras.layers.GRU(3, return_sequences=True) for _ in range(2)]
    model = tf_keras.Sequential([tf_keras.Input((4, 3)), *stack])
    function = tf.function(model).get_concrete_function(tf.TensorSpec([None, 4, 3]))
    module = irgraph.compile(function, "pytorch").load()
    assert len(list(module.parameters())) == 8
