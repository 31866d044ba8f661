"""A write to a variable that the outputs read is refused wherever it hides."""

import numpy as np
import pytest
import tensorflow as tf

import irgraph
from tests.support.numerics import assert_close
from tests.support.tf_graphs import numbers, session, v1


def writing(variable):
    def write():
        with tf.control_dependencies([v1.assign_add(variable, 1.0)]):
            return tf.constant(1)

    return write


def nothing():
    return tf.constant(0)


def in_loop(effect):
    return tf.while_loop(lambda i: i < 3, lambda i: [i + 1 + effect()], [0])[0]


HIDING_PLACES = {
    "if": lambda write, on: tf.cond(on, write, nothing),
    "case": lambda write, on: tf.switch_case(tf.cast(on, tf.int32), [nothing, write]),
    "if in if": lambda write, on: tf.cond(on | on, lambda: tf.cond(on, write, nothing), nothing),
    "if in while": lambda write, on: in_loop(lambda: tf.cond(on, write, nothing)),
    "while in if": lambda write, on: tf.cond(on, lambda: in_loop(write), nothing),
}


def saved_function(folder, effect):
    module = tf.Module()
    module.read, module.unread = tf.Variable(2.0), tf.Variable(0.0)

    @tf.function(input_signature=[tf.TensorSpec([3], name="x"), tf.TensorSpec([], tf.bool, "on")])
    def serve(x, on):
        effect(module, on)
        return x * module.read

    tf.saved_model.save(module, folder, serve)
    return folder


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_in_a_function_whose_results_are_unused(tmp_path, place):
    saved_function(tmp_path, lambda module, on: HIDING_PLACES[place](writing(module.read), on))
    for consts in ({}, {"on": True}):
        with pytest.raises(irgraph.UnsupportedError, match="keeps no state"):
            irgraph.load(tmp_path, consts=consts)
    x = numbers(3)
    assert_close(irgraph.evaluate(irgraph.load(tmp_path, consts={"on": False}), x), [2 * x])


def test_a_variable_that_the_outputs_do_not_read_may_change(tmp_path):
    saved_function(tmp_path, lambda module, on: in_loop(writing(module.unread)))
    x, graph = numbers(3), irgraph.load(tmp_path)
    assert_close(irgraph.evaluate(graph, {"x": x, "on": np.array(True)}), [2 * x])


@pytest.mark.parametrize("frames", [True, False])
@pytest.mark.parametrize("place", ["if", "if in if", "while in if"])
def test_behind_a_control_edge(tmp_path, place, frames):
    with session(frames=frames) as opened:
        x, on = v1.placeholder(tf.float32, [3], "x"), v1.placeholder(tf.bool, [], "on")
        variable = v1.get_variable("v", initializer=2.0, use_resource=True)
        with tf.control_dependencies([HIDING_PLACES[place](writing(variable), on)]):
            tf.multiply(x, variable, "y")
        opened.run(variable.initializer)
        prefix = v1.train.Saver().save(opened, str(tmp_path / "model"))
    for consts in ({}, {"on": True}):
        with pytest.raises(irgraph.UnsupportedError, match="keeps no state"):
            irgraph.load(prefix, outputs="y", consts=consts)
    graph = irgraph.load(prefix, outputs="y", consts={"on": False})
    assert_close(irgraph.evaluate(graph, numbers(3)), [2 * numbers(3)])
