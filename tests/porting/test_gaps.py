"""`weights` on models that have something between their layers which cannot be compiled."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import irgraph
from tests.support.keras_models import randomize

v1 = tf.compat.v1
PLACES = ("between convolutions", "between dense layers", "before flatten", "after flatten")


def opaque(x, *others):
    """The identity, as an op that has no converter."""
    return tf.raw_ops.DeepCopy(x=tf.raw_ops.PyFunc(input=[x, *others], token="", Tout=[x.dtype])[0])


def tensors(table):
    return {name: tensor.load().tolist() for name, tensor in table.tensors.items()}


def frozen(place, unknown=opaque):
    rng = np.random.default_rng(0)

    def weight(name, *shape):
        return tf.constant(rng.random(shape, "f4"), name=name)

    def at(here, x):
        return unknown(x) if here == place else x

    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 4, 5, 3])
        x = tf.nn.conv2d(x, weight("one/weights", 1, 2, 3, 4), 1, "SAME")
        norm = (weight(f"norm/{n}", 4) for n in ("gamma", "beta", "moving_mean", "moving_variance"))
        x = v1.nn.fused_batch_norm(at(PLACES[0], x), *norm, is_training=False)[0]
        x += tf.nn.depthwise_conv2d(x, weight("two/depthwise_weights", 3, 2, 4, 1), [1] * 4, "SAME")
        x = tf.nn.conv2d(x, weight("three/weights", 3, 3, 4, 2), 1, "VALID")
        x = at(PLACES[3], tf.reshape(at(PLACES[2], x), [-1, 12]))
        x = tf.nn.bias_add(x @ weight("fc/weights", 12, 6), weight("fc/biases", 6))
        tf.matmul(at(PLACES[1], x), weight("logits/weights", 6, 5))
    return graph.as_graph_def()


@pytest.mark.parametrize("place", PLACES[:2])
@pytest.mark.parametrize(
    "unknown", [opaque, lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: opaque(x), lambda: x)]
)
def test_a_frozen_graph_gives_what_it_would_without_the_unknown_op(place, unknown):
    table = irgraph.export_weights(frozen(place, unknown))
    assert "cannot be compiled" in table.note
    assert tensors(table) == tensors(irgraph.export_weights(frozen(None)))


@pytest.mark.parametrize("place", PLACES[2:])
def test_the_order_of_flattened_features_is_not_guessed(place, tmp_path):
    with pytest.raises(irgraph.PortError, match=r"ambiguous:\n  fc/weights \[12, 6\]: .*\nGive"):
        irgraph.export_weights(frozen(place))
    rule = "{ match = '^fc/weights', axes = '(HWC)O -> O(CHW)', sizes = { H = 2, W = 3 } }"
    (tmp_path / "rules.toml").write_text(f"version = 1\norder = [{rule}]")
    table = irgraph.export_weights(frozen(place), rules=tmp_path / "rules.toml")
    assert tensors(table) == tensors(irgraph.export_weights(frozen(None)))


def test_a_weight_that_the_unknown_op_reads_is_not_lost():
    graph = frozen(PLACES[0], lambda x: opaque(x, tf.constant(np.eye(4, dtype="f4"), name="mix")))
    with pytest.raises(irgraph.PortError, match=r"ambiguous:\n  mix \[4, 4\]"):
        irgraph.export_weights(graph)


def saved(package, place, path):
    class Unknown(package.layers.Layer):
        def call(self, x):
            return tf.raw_ops.DeepCopy(x=tf.math.betainc(x, x, x))

        def compute_output_shape(self, shape):
            return shape

    def at(here):
        return [Unknown()] if here == place else []

    L = package.layers
    stack = [L.Conv2D(4, 2, name="one"), *at(PLACES[0]), L.DepthwiseConv2D(2, name="two")]
    stack += [*at(PLACES[2]), L.Flatten(), *at(PLACES[3]), L.Dense(6, name="fc"), *at(PLACES[1])]
    model = package.Sequential([package.Input((4, 5, 3)), *stack, L.Dense(5, name="out")], name="m")
    randomize(model)
    model.save(path) if path.suffix else model.export(path, verbose=False)
    return path


@pytest.mark.parametrize(
    ("package", "name"), [(keras, "m.keras"), (tf_keras, "m.h5"), (keras, "exported")]
)
def test_keras_files_and_saved_models(package, name, tmp_path):
    expected = tensors(irgraph.export_weights(saved(package, None, tmp_path / name)))
    for place in PLACES[:2]:
        assert tensors(irgraph.export_weights(saved(package, place, tmp_path / name))) == expected
    for place in PLACES[2:]:
        with pytest.raises(irgraph.PortError, match=r"ambiguous:\n  \S*fc\S* \[24, 6\]: .*\nGive"):
            irgraph.export_weights(saved(package, place, tmp_path / name))


def test_a_dense_layer_that_may_make_an_image():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3]) @ tf.constant(np.ones((3, 8), "f4"), name="seed")
        tf.nn.conv2d(opaque(x), np.ones((1, 1, 2, 3), "f4"), 1, "SAME")
    with pytest.raises(irgraph.PortError, match=r"ambiguous:\n  seed \[3, 8\]"):
        irgraph.export_weights(graph.as_graph_def())
