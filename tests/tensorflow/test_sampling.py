"""Models that draw random numbers at inference."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import irgraph
from irgraph import ops
from irgraph.verification.sampling import RUNS, compare_draws
from tests.support.numerics import TARGETS
from tests.support.tf_tracing import trace

COUNT = 20_000
LOGITS = [[0.5, -np.inf, 2.0, -1.0]]
DRAWS = {
    "normal": lambda: tf.random.normal([COUNT], 1, 2),
    "two normals": lambda: tf.random.normal([COUNT]) - tf.random.normal([COUNT]),
    "uniform": lambda: tf.random.uniform([COUNT], -1, 3, tf.float64),
    "integers": lambda: tf.random.uniform([COUNT], -2, 3, tf.int32),
    "truncated": lambda: tf.random.truncated_normal([COUNT]),
    "categorical": lambda: tf.random.categorical(LOGITS, COUNT)[0],
    "shuffled": lambda: tf.random.shuffle(tf.range(COUNT)) - tf.range(COUNT),
    "dropout": lambda: tf.nn.dropout(tf.ones(COUNT), 0.3, seed=1),
}


def greatest_gap(first, second):
    """Between the two cumulative distributions. By chance, it is below 0.035 but once in 10^10."""
    points = np.concatenate([first, second])
    below = [np.searchsorted(np.sort(sample), points, "right") for sample in (first, second)]
    return np.abs(below[0] - below[1]).max() / COUNT


@pytest.mark.parametrize("target", [target for target in TARGETS if target != "numpy"])
def test_each_distribution_is_tensorflows(target):
    traced = trace(lambda x: [x, *(draw() for draw in DRAWS.values())], ["1"], free=False)
    result = irgraph.compile(traced.graph_def, target, **traced.options)
    ((inputs, expected),) = traced.samples
    runs = zip(result.run(*inputs)[1:], result.run(*inputs)[1:], expected[1:], strict=True)
    for name, (first, second, wanted) in zip(DRAWS, runs, strict=True):
        assert (first.dtype, first.shape) == (wanted.dtype, wanted.shape), name
        assert greatest_gap(first, wanted) < 0.035, name
        assert not np.array_equal(first, second), name


class Sampling(keras.layers.Layer):
    def __init__(self, seed):
        super().__init__()
        self.seed = seed

    def call(self, x):
        return x + keras.random.normal(keras.ops.shape(x), seed=self.seed) / 2


def encoder(seed):
    x = keras.Input([5])
    mean = keras.layers.Dense(3, bias_initializer="random_normal", name="mean")(x)
    return keras.Model(x, [mean, Sampling(seed)(mean)])


def test_a_seed_generator_leaves_no_state_and_verify_says_what_it_compared(tmp_path):
    encoder(keras.random.SeedGenerator(7)).export(tmp_path, verbose=False)
    result = irgraph.compile(tmp_path, "onnx")
    assert (len(result.graph.inputs), len(result.graph.outputs)) == (1, 2)
    report = str(result.verify())
    assert "output_1: the same distribution" in report
    assert "output output_1 is random" in report
    assert "output_0: error" in report


def test_a_fixed_seed_is_refused():
    with pytest.raises(irgraph.UnsupportedError, match="its seed decides its numbers"):
        irgraph.load(encoder(7))


def test_a_live_layer_may_sample():
    graph = irgraph.load(encoder(keras.random.SeedGenerator(7)))
    assert sum(isinstance(node.op, ops.Random) for node in graph) == 1


@pytest.mark.parametrize(
    ("scale", "shift", "agrees"), [(1, 0, True), (1.3, 0, False), (1, 0.2, False), (0, 0, False)]
)
def test_verify_tells_distributions_apart(scale, shift, agrees):
    rng = np.random.default_rng(0)
    first, second = np.exp(
        rng.normal(size=(2, RUNS, 100)) * [[[1]], [[scale]]] + [[[0]], [[shift]]]
    )
    assert compare_draws(list(first), list(second), 1e-4).within(1e-4) == agrees
