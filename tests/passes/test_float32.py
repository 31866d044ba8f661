"""Rewrites that hold for real numbers are made only where they also hold in float32."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import irgraph
from irgraph import ops
from tests.support.keras_models import check_model
from tests.support.numerics import check_targets
from tests.support.tf_tracing import weight

# A year, a timestamp, a latitude, a pressure, and a column that never changes.
MEAN, DEVIATION = np.float32([[2000, 1.7e9, 48.85, 101_325, 5], [9, 4e4, 0.01, 30, 0]])


def table(*shape):
    return np.random.default_rng(0).normal(size=(*shape, 5)).astype("float32") * DEVIATION + MEAN


def check_function(function, *inputs, **options):
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in inputs]
    traced = tf.function(function, input_signature=specs, autograph=False)
    expected = [y.numpy() for y in tf.nest.flatten(function(*map(tf.constant, inputs)))]
    return check_targets(traced, [(inputs, expected)], **options)


def lowered_ops(function, shape):
    traced = tf.function(function, input_signature=[tf.TensorSpec(shape)], autograph=False)
    graph = irgraph.compile(traced, "onnx").graph
    return [type(node.op) for node in graph if isinstance(node.op, ops.Binary | ops.ScaleBias)]


@pytest.mark.parametrize(
    ("shape", "reader"),
    [
        ((), lambda: layers.Dense(3)),
        ((7,), lambda: layers.Conv1D(3, 2)),
        ((7, 6), lambda: layers.DepthwiseConv2D((3, 2))),
        ((7,), lambda: layers.LSTM(3)),
    ],
)
def test_a_normalised_table(shape, reader):
    normalise = layers.Normalization(mean=MEAN.tolist(), variance=(DEVIATION**2).tolist())
    x = keras.Input((*shape, 5))
    check_model(keras.Model(x, reader()(normalise(x))), [[table(4, *shape)]], files=[".keras"])


def test_an_offset_that_only_the_weights_magnify():
    x = 5.3 + weight(6, 4) * np.float32(1e-4)
    check_function(lambda x: (x - 5.3) @ (weight(4, 3) * 1e4), x)


def test_batch_normalisation_of_exact_data():
    statistics = np.ones(5, "f"), np.zeros(5, "f"), MEAN, DEVIATION**2

    def normalise(x):
        return tf.compat.v1.nn.fused_batch_norm(x, *statistics, is_training=False)[0]

    check_function(normalise, table(2, 3, 4), without=["numpy", "pytorch"])


def test_rounding_by_a_large_sum_is_not_cancelled():
    check_function(
        lambda x: (x + np.full(4, 12582912, "f")) - np.full(4, 12582912, "f"), weight(3, 4) * 9
    )


def test_factors_whose_product_overflows_stay_apart():
    check_function(lambda x: (x * 1e25) @ (weight(4, 3) * 1e20), weight(3, 4) * np.float32(1e-30))


def test_image_scaling_still_folds():
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])

    def stem(x):
        return tf.nn.conv2d((x / 255 - mean) / deviation, weight(3, 3, 3, 8) / 4, 2, "VALID")

    assert not lowered_ops(stem, (1, 9, 9, 3))


def test_a_choice_that_removes_nan_is_no_relu():
    x = np.float32([np.nan, 1, -2, np.inf, -np.inf])
    check_function(lambda x: [tf.where(x > 0, x, 0.0), tf.where(x < 0, 0.0, x)], x)


def test_hoisting_a_stride_causes_no_refusal():
    def block(x, y):
        joined = tf.cast(tf.nn.conv2d(x, weight(3, 3, 2, 2), 1, "SAME"), tf.float64) + y
        return tf.nn.conv2d(tf.cast(joined, tf.float32), weight(1, 1, 2, 3), 2, "VALID")

    check_function(block, weight(1, 6, 6, 2), weight(1, 6, 6, 2).astype("float64"))
