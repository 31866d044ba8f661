"""A refusal names the layer or node, the cause and the next step, in the user's terms."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import irgraph
from irgraph.errors import shown
from tests.support.matconvnet import write_mat
from tests.support.messages import python_repr_in
from tests.support.tf_graphs import graph_def
from tests.support.tflite import Lite


def keras_file(folder, layer):
    keras.Sequential([keras.Input([None], name="x"), layer]).save(folder / "m.keras")
    return folder / "m.keras"


def unknown_keras_layer(folder):
    class Mine(keras.Layer):
        def call(self, x):
            return x

    irgraph.load(keras_file(folder, Mine(name="culprit")))


def sizes_that_do_not_fit(folder):
    irgraph.load(keras_file(folder, keras.layers.Reshape([2, 3], name="culprit")), inputs="x=1,5")


def too_few_sizes(folder):
    irgraph.load(graph_def("culprit Placeholder\ny Neg culprit"), inputs="culprit=1,3")


def unknown_tensorflow_op(folder):
    irgraph.load(graph_def("x Placeholder\nculprit Mine x"))


def malformed_tensorflow_node(folder):
    irgraph.load(graph_def("x Placeholder\nculprit Relu x x"))


def unknown_tflite_operator(folder):
    m = Lite()
    m.gives(m.op("culprit", m.x(3), custom=b""))
    irgraph.load(m.save(folder))


def unknown_matconvnet_option(folder):
    layer = {"type": "pool", "name": "culprit", "pool": 2, "method": "median"}
    write_mat(folder / "net.mat", {"layers": [layer]})
    irgraph.load(folder / "net.mat")


def beyond_the_target(folder):
    with tf.Graph().as_default() as graph:
        tf.strings.lower(tf.compat.v1.placeholder(tf.string, [2]), name="culprit")
    irgraph.compile(graph, "caffe2")


@pytest.mark.parametrize(
    ("attempt", "cause", "next_step"),
    [
        (unknown_keras_layer, "Mine", "keras_layer"),
        (sizes_that_do_not_fit, "[1,5]", "check the sizes"),
        (too_few_sizes, "2 sizes are given", "one for each axis"),
        (unknown_tensorflow_op, "no converter", "tf_op"),
        (malformed_tensorflow_node, "does not take 2 inputs", "save it again"),
        (unknown_tflite_operator, "no converter", "--output"),
        (unknown_matconvnet_option, "neither max nor avg", "--output"),
        (beyond_the_target, "string", "These targets can: onnx"),
    ],
)
def test_place_cause_and_next_step(tmp_path, attempt, cause, next_step):
    with pytest.raises(irgraph.IRGraphError) as caught:
        attempt(tmp_path)
    caught.match("(?s)" + ".*".join(map(re.escape, ["culprit", cause, next_step])))


@pytest.mark.parametrize(
    "value",
    [
        object(),
        [b"SAME"],
        {"class_name": "M"},
        {"a": [np.float32(1)]},
        np.ones(2),
        KeyError("a"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_repr_is_noticed_and_a_shown_value_has_none(value):
    assert python_repr_in(f"it is {value!r}")
    assert not python_repr_in(f"it is {shown(value)}")
