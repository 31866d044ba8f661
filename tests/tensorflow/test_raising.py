"""What TensorFlow and Keras trace to comes back as the op that was meant."""

import math
from collections import Counter
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import irgraph
from irgraph.passes.raising import RAISING_PASSES
from irgraph.passes.simplification import Simplify
from tests.support.numerics import check_targets
from tests.support.tf_tracing import trace, weight

IMAGE, SEQUENCE = "n,h,w,3", "n,t,4"
SLOPES, GAMMA, BETA = weight(3), weight(4, low=0.5), weight(4)


def layer(build):
    """A Keras layer with random constants for weights, so that its trace is frozen."""

    def call(x):
        made = build()
        made.add_weight = lambda name=None, shape=(), **_: tf.constant(weight(*shape, low=0.2))
        made.build(x.shape)
        return made.call(x)

    return call


def centred(x):
    return x - tf.reduce_mean(x, -1, keepdims=True)


def bert_norm(x):
    variance = tf.reduce_mean(tf.math.squared_difference(x, tf.reduce_mean(x, -1, True)), -1, True)
    return GAMMA * (centred(x) / tf.sqrt(variance + 1e-12)) + BETA


def one_pass_norm(x):
    mean = tf.reduce_mean(x, -1, True)
    variance = tf.maximum(tf.reduce_mean(tf.square(x), -1, True) - tf.square(mean), 0.0)
    return tf.nn.batch_normalization(x, mean, variance, BETA, GAMMA, 1e-3)


def atrous(x, padding="SAME", after=tf.identity, rates=(2, 3)):
    def convolve(cells, _, padding):
        return after(tf.nn.conv2d(cells, weight(3, 2, 3, 4), 1, padding))

    return tf.nn.with_space_to_batch(x, rates, padding, convolve, filter_shape=(3, 2))


def normalised(x):
    biased = tf.nn.bias_add(x, BETA)
    y, _, _ = tf.compat.v1.nn.fused_batch_norm(biased, GAMMA, BETA, BETA, GAMMA, is_training=False)
    return tf.nn.relu(y)


def atrous_sequence(x):
    def convolve(cells, _, padding):
        return tf.nn.conv1d(cells, weight(3, 4, 4), 1, padding) + BETA

    return tf.nn.with_space_to_batch(x, [3], "SAME", convolve, filter_shape=[3])


def early_atrous(x):
    """TensorFlow 0.12 pads by a truncating remainder."""
    extra = tf.raw_ops.Mod(x=2 - tf.raw_ops.Mod(x=tf.shape(x)[1:3], y=2), y=2)
    cells = tf.space_to_batch(x, [2, 2], [[2, 2 + extra[0]], [2, 2 + extra[1]]])
    y = tf.nn.conv2d(cells, weight(3, 3, 3, 4), 1, "VALID")
    return tf.batch_to_space(y, [2, 2], [[0, extra[0]], [0, extra[1]]])


def sequence_stack(x):
    x = tf.nn.relu(tf.nn.conv1d(x, weight(3, 4, 4), 1, "SAME") + BETA)
    return tf.nn.avg_pool1d(
        tf.nn.conv1d(tf.nn.max_pool1d(x, 2, 1, "VALID"), weight(2, 4, 5), 2, "SAME"), 3, 2, "SAME"
    )


def tanh_gelu(x):
    return x * (0.5 * (1 + tf.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))))


CASES = {
    "gelu by erfc": (tf.nn.gelu, IMAGE, "gelu"),
    "gelu by erf": (lambda x: 0.5 * x * (1 + tf.math.erf(x / 1.4142135)), IMAGE, "gelu"),
    "gelu by tanh": (partial(tf.nn.gelu, approximate=True), IMAGE, "gelu"),
    "gelu by tanh, factored": (tanh_gelu, IMAGE, "gelu"),
    "gelu of a product": (lambda x: tf.nn.gelu(x * x + 1), IMAGE, "mul add gelu"),
    "swish": (tf.nn.silu, IMAGE, "swish"),
    "mish": (keras.activations.mish, IMAGE, "mish"),
    "hard swish of Keras 3": (keras.activations.hard_silu, IMAGE, "hard_swish"),
    "hard swish, scaled last": (lambda x: x * tf.nn.relu6(x + 3) / 6, IMAGE, "hard_swish"),
    "hard sigmoid of Keras 3": (keras.activations.hard_sigmoid, IMAGE, "hard_sigmoid"),
    "hard sigmoid of Keras 2": (tf_keras.activations.hard_sigmoid, IMAGE, "hard_sigmoid"),
    "prelu of Keras 3": (layer(lambda: keras.layers.PReLU(shared_axes=[1, 2])), IMAGE, "prelu"),
    "prelu of Keras 2": (layer(lambda: tf_keras.layers.PReLU(shared_axes=[1, 2])), IMAGE, "prelu"),
    "prelu by abs": (lambda x: tf.nn.relu(x) + SLOPES * (x - abs(x)) * 0.5, IMAGE, "prelu"),
    "prelu by minimum": (
        lambda x: tf.maximum(0.0, x) + SLOPES * tf.minimum(0.0, x),
        IMAGE,
        "prelu",
    ),
    "prelu by choice": (lambda x: tf.where(x < 0, SLOPES * x, x), IMAGE, "prelu"),
    "leaky by maximum": (lambda x: tf.maximum(x * 0.2, x), IMAGE, "leaky_relu"),
    "leaky by abs": (lambda x: 0.6 * x + 0.4 * abs(x), IMAGE, "leaky_relu"),
    "leaky by relus": (lambda x: tf.nn.relu(x) - 0.3 * tf.nn.relu(-x), IMAGE, "leaky_relu"),
    "leaky by choice": (lambda x: tf.where(x >= 0, x, x / 8), IMAGE, "leaky_relu"),
    "layer norm of Keras 3": (layer(keras.layers.LayerNormalization), SEQUENCE, "layer_norm"),
    "layer norm of Keras 3, two axes": (
        layer(lambda: keras.layers.LayerNormalization([2, 3], center=False)),
        "n,h,5,3",
        "layer_norm",
    ),
    "layer norm of Keras 2, fused": (
        layer(tf_keras.layers.LayerNormalization),
        SEQUENCE,
        "layer_norm",
    ),
    "layer norm of Keras 2, two axes": (
        layer(lambda: tf_keras.layers.LayerNormalization([2, 3])),
        "n,h,5,3",
        "layer_norm",
    ),
    "layer norm of Keras 2, unfused": (
        layer(lambda: tf_keras.layers.LayerNormalization(epsilon=1e-6)),
        SEQUENCE,
        "layer_norm",
    ),
    "layer norm by division": (bert_norm, SEQUENCE, "layer_norm"),
    "layer norm in one pass": (one_pass_norm, SEQUENCE, "layer_norm"),
    "layer norm of a sum": (lambda x: bert_norm(x + tf.tanh(x)), SEQUENCE, "tanh add layer_norm"),
    "atrous": (atrous, IMAGE, "conv"),
    "atrous, valid": (partial(atrous, padding="VALID"), IMAGE, "conv"),
    "atrous, with batch norm inside": (
        partial(atrous, after=normalised),
        IMAGE,
        "conv add batch_norm relu",
    ),
    "atrous, depthwise": (
        lambda x: tf.nn.depthwise_conv2d(x, weight(3, 3, 3, 2), [1] * 4, "SAME", dilations=[4, 4]),
        IMAGE,
        "conv",
    ),
    "atrous, one axis": (atrous_sequence, SEQUENCE, "conv add"),
    "atrous of TensorFlow 0.12": (early_atrous, IMAGE, "conv"),
    "conv1d and pools": (sequence_stack, SEQUENCE, "conv add relu max_pool conv average_pool"),
    "conv1d, transposed": (
        lambda x: tf.nn.conv1d_transpose(
            x, weight(3, 2, 4), tf.shape(x) * [1, 2, 0] + [0, 0, 2], 2
        ),
        SEQUENCE,
        "conv_transpose",
    ),
}


@pytest.mark.parametrize("sizes", ["fixed", "free"])
@pytest.mark.parametrize("name", CASES)
def test_traced_code_is_raised(name, sizes):
    function, shape, expected = CASES[name]
    traced = trace(function, [shape], free=sizes == "free")
    graph = irgraph.load(traced.graph_def, **traced.options)
    for each in (Simplify(), *RAISING_PASSES):
        each.run(graph)
    irgraph.check_graph(graph)
    found = graph.count_ops()
    del found["constant"]
    assert found == Counter(expected.split()), graph
    check_targets(traced.graph_def, traced.samples, **traced.options)


def test_a_dilated_separable_conv1d_after_a_conv1d_has_no_space_to_batch():
    def block(x):
        image = tf.expand_dims(tf.nn.conv1d(x, weight(3, 4, 4), 1, "SAME"), 1)
        kernels = weight(1, 3, 4, 1), weight(1, 1, 4, 2)
        return tf.nn.separable_conv2d(image, *kernels, [1] * 4, "SAME", dilations=[1, 2])[:, 0]

    traced = trace(block, [SEQUENCE], free=True)
    check_targets(traced.graph_def, traced.samples, **traced.options)
    graph = irgraph.compile(traced.graph_def, "onnx", **traced.options).graph
    assert (1, 2) in [getattr(node.op, "dilations", None) for node in graph]


def test_unfused_batch_norm_ends_up_in_the_convolution():
    def block(x):
        y = tf.nn.conv2d(x, weight(3, 2, 3, 4), 1, "SAME")
        return tf.nn.batch_normalization(y, weight(4, high=3), np.abs(BETA), BETA, GAMMA, 1e-3)

    traced = trace(block, [IMAGE], free=True)
    for target, result in check_targets(traced.graph_def, traced.samples, **traced.options).items():
        if target != "pytorch":
            assert set(result.graph.count_ops()) == {"constant", "conv", "transpose"}
