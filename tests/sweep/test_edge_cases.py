"""Edges that the tables' cases do not reach: odd sizes and factors, and what a live model knows."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras
from keras import layers

import irgraph
from tests.passes.test_float32 import check_function
from tests.support.keras_models import check_model
from tests.support.numerics import check_targets
from tests.support.tf_tracing import trace, weight

X = np.float32([1, 2, 3])


def nothing(x):
    return tf.boolean_mask(x, x > 9)


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x, y: [x % y, x // y, tf.truncatemod(-x, y)], np.float32([[1, 3e8], [0.1, 6.28]])),
        (lambda x: [tf.reduce_max(nothing(x)), tf.reduce_mean(nothing(x))], [X]),
        (lambda x: tf.scan(tf.add, nothing(x), 5.0), [X]),
        (lambda x: tf.foldl(tf.add, nothing(x), 5.0), [X]),
        (tf.reshape, [weight(4, 3), np.int32([2, -1, 3])]),
        (
            lambda x: tf.math.log(tf.abs(x) * [1e-300, 1e250, 3e-320] + 1e-305),
            [np.float64([1, -2, 0])],
        ),
        (lambda x: (1 // x) * (x + 7), [np.int64([1, 2, -3])]),
        (lambda x: tf.truncatediv(1, x) * (x + 7), [np.int32([1, 2, -3])]),
    ],
)
def test_functions(function, inputs):
    check_function(function, *inputs)


def test_a_remainder_of_one_by_a_free_size():
    traced = trace(lambda x: x[:, 1 % tf.shape(x)[1] :], ["n,t"], free=True)
    check_targets(traced.graph_def, traced.samples, **traced.options)


def test_the_top_none_is_a_valid_file():
    for target, result in check_function(lambda x: tf.math.top_k(x, 0), weight(2, 3)).items():
        if target == "onnx":
            onnx.checker.check_model(result.model, full_check=True)


def test_resizing_keeps_a_nan_to_its_neighbours():
    image = weight(1, 8, 12, 2)
    image[0, 3, 5, 1] = np.nan
    check_function(lambda x: [tf.image.resize(x, size) for size in ((4, 6), (16, 24))], image)


def own_swish():
    def swish(x):
        return x * keras.ops.sigmoid(1.702 * x)

    return swish


@pytest.mark.parametrize(
    ("package", "shape", "apply"),
    [
        (keras, (3, 2), lambda x: layers.UpSampling1D(41)(x)),
        (keras, (3,), lambda x: layers.BatchNormalization()(x, training=True)),
        (keras, (9,), lambda x: layers.Activation(keras.ops.gelu)(keras.ops.clip(x, -3, 0))),
        (keras, (9,), lambda x: layers.Activation(own_swish())(x)),
        (tf_keras, (3, 4), lambda x: tf_keras.layers.Attention(causal=True)([x, x])),
        (
            tf_keras,
            (3, 4, 4),
            lambda x: tf_keras.layers.MultiHeadAttention(2, 3, attention_axes=[-2])(x, x),
        ),
    ],
)
def test_live_layers(package, shape, apply):
    x = package.Input(shape)
    model = package.Model(x, apply(x))
    check_model(model, files=[])


def test_an_image_that_is_pooled_both_upright_and_turned():
    x = keras.Input((None, None, 2))
    square = x * x
    turned = layers.LayerNormalization()(layers.Permute((2, 1, 3))(square))
    outputs = [layers.Conv2D(2, 1)(square), layers.MaxPooling2D((2, 1))(turned)]
    check_model(keras.Model(x, outputs), files=[])


def test_one_cell_in_each_group():
    x = keras.Input((1, 1, 4))
    model = keras.Model(x, layers.GroupNormalization(-1)(x))
    check_model(model, [[weight(1, 1, 1, 4)]], files=[".keras"])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.shape(x[1:]),
        lambda x: tf.where(tf.transpose(x) > 0),
        lambda x: tf.while_loop(lambda i: i < tf.shape(x)[0] - 1, lambda i: [i + 1], [0]),
        lambda x: tf.while_loop(
            lambda i, y: i < tf.shape(x)[0], lambda i, y: (i + 1, 2 * y + x[i]), (1, tf.ones(3))
        ),
    ],
)
def test_counts_that_follow_from_an_empty_batch(function):
    traced = tf.function(function, input_signature=[tf.TensorSpec([None, 3])], autograph=False)
    inputs = [weight(rows, 3) for rows in (0, 1, 4)]
    check_targets(traced, [([x], [y.numpy() for y in tf.nest.flatten(traced(x))]) for x in inputs])


def test_a_number_over_a_tensor_is_a_true_quotient():
    graph = irgraph.parse("""graph(%x: f32[n]) {
      %c: f32[] = constant(41.0) %q = div(%c, %x) %whole = floor(%q) %w = floor_div(%c, %x)
      return %whole, %w }""")
    check_targets(graph, [([np.float32([41, 20.5])], [np.float32([1, 2])] * 2)])


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU])
def test_a_missing_reading_spoils_the_steps_after_it(kind, masked):
    x, start = keras.Input((5, 4)), keras.Input((3,))
    steps = layers.Masking()(x) if masked else x
    options = {"return_sequences": True, "return_state": True}
    both_ways = layers.Bidirectional(kind(3, **options))(steps)
    resumed = kind(3, **options)(steps, initial_state=[start] * (1 + (kind is layers.LSTM)))
    readings, state = weight(3, 5, 4), weight(3, 3)
    readings[:, 1] = 0
    readings[0, 2, 1] = state[1] = np.nan
    check_model(keras.Model([x, start], [*both_ways, *resumed]), [[readings, state]], files=[])
