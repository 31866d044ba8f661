import keras
import numpy as np
import pytest
import tensorflow as tf

import irgraph
from tests.support.numerics import assert_close

NUMBERS = np.random.default_rng(0)
MEAN, VARIANCE, BETA, GAMMA = (tf.Variable(v) for v in NUMBERS.uniform(0.5, 2, (4, 3)).astype("f"))


def keras_layer(**options):
    layer = keras.layers.BatchNormalization(**options)
    layer.build((None, 5, 4, 3))
    layer.set_weights([NUMBERS.uniform(0.5, 2, weight.shape) for weight in layer.weights])
    return lambda x: layer(x)


def lookalike(x):
    gain = tf.math.rsqrt(VARIANCE + 0.1) * GAMMA
    return x * gain + (BETA + MEAN * gain)


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda: lambda x: tf.nn.batch_normalization(x, MEAN, VARIANCE, BETA, GAMMA, 0.1), 1),
        (lambda: lambda x: tf.nn.batch_normalization(x, MEAN, VARIANCE, None, None, 0.1), 1),
        (keras_layer, 1),
        (lambda: keras_layer(axis=1, scale=False), 1),
        (lambda: lookalike, 0),
    ],
)
def test_the_trainable_form_gets_its_batch_norm_back(make, count):
    function = tf.function(
        make(), input_signature=[tf.TensorSpec((None, 5, 4, 3))], autograph=False
    )
    x = NUMBERS.normal(size=(2, 5, 4, 3)).astype("f")
    result = irgraph.compile(function, "pytorch")
    assert result.graph.count_ops()["batch_norm"] == count
    assert_close(result.run(x), [function(x)])
