"""A variable that the model assigns becomes an input and an output, wherever it is assigned."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import irgraph
from tests.support.numerics import assert_close, check_targets
from tests.support.tf_graphs import numbers, session, v1

X = numbers(3)


def check_calls(model, calls, states, **options):
    """`calls` are (own inputs, own outputs) in a row. Each call is given the last one's states."""
    results = check_targets(model, [], **options)
    for target, result in results.items():
        assert list(result.initial_state) == states
        carried = []
        for inputs, expected in calls:
            outputs = result.run(*inputs, *carried)
            assert_close(outputs[: len(expected)], expected, target)
            carried = outputs[len(expected) :]
    return results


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
SWITCHES = (True, False, True, True)


def saved_function(folder, effect):
    module = tf.Module()
    module.read, module.unread = tf.Variable(2.0, name="read"), tf.Variable(0.0)

    @tf.function(input_signature=[tf.TensorSpec([3], name="x"), tf.TensorSpec([], tf.bool, "on")])
    def serve(x, on):
        before = x * module.read
        effect(module, on)
        return before + module.read

    tf.saved_model.save(module, folder, serve)
    return [([on, X], [serve(X, on)]) for on in SWITCHES]


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_in_a_function_whose_results_are_unused(tmp_path, place):
    calls = saved_function(tmp_path, lambda m, on: HIDING_PLACES[place](writing(m.read), on))
    check_calls(tmp_path, calls, ["read"])
    graph = irgraph.load(tmp_path, consts={"on": False})
    assert_close(irgraph.evaluate(graph, X), [2 * X + 2])


def test_a_variable_that_the_outputs_do_not_read_is_no_state(tmp_path):
    check_calls(tmp_path, saved_function(tmp_path, lambda m, on: in_loop(writing(m.unread))), [])


@pytest.mark.parametrize("frames", [True, False])
@pytest.mark.parametrize("place", [place for place in HIDING_PLACES if place != "case"])
def test_behind_a_control_edge(tmp_path, place, frames):
    with session(frames=frames) as opened:
        x, on = v1.placeholder(tf.float32, [3], "x"), v1.placeholder(tf.bool, [], "on")
        variable = v1.get_variable("v", initializer=2.0, use_resource=True)
        with tf.control_dependencies([HIDING_PLACES[place](writing(variable), on)]):
            y = tf.multiply(x, variable, "y")
        opened.run(variable.initializer)
        prefix = v1.train.Saver().save(opened, str(tmp_path / "model"))
        calls = [([X, each], [opened.run(y, {x: X, on: each})]) for each in SWITCHES]
    check_calls(prefix, calls, ["v"], outputs="y")
    graph = irgraph.load(prefix, outputs="y", consts={"on": False})
    assert_close(irgraph.evaluate(graph, X), [2 * X])


@pytest.mark.parametrize("use_resource", [True, False])
def test_the_loops_of_tensorflow_1_see_what_was_assigned_before_and_in_them(tmp_path, use_resource):
    def turns(step, start):
        return tf.while_loop(lambda i, _: i < 2, step, (0, start), parallel_iterations=1)[1]

    def inner(i, y):
        with tf.control_dependencies([v1.assign_sub(variable, y * 0.25)]):
            return i + tf.size(y) // 3, y + variable.read_value()

    with session() as opened:
        x = v1.placeholder(tf.float32, [3], "x")
        variable = v1.get_variable("v", initializer=X, use_resource=use_resource)
        with tf.control_dependencies([v1.assign_add(variable, tf.sin(x))]):
            y = turns(lambda i, y: (i + 1, y * variable.read_value()), x)
        y = tf.identity(turns(lambda i, y: (i + 1, turns(inner, y)), y), "y")
        opened.run(variable.initializer)
        prefix = v1.train.Saver().save(opened, str(tmp_path / "model"))
        calls = [([X], [opened.run(y, {x: X})]) for _ in range(3)]
    check_calls(prefix, calls, ["v"], outputs="y")


def test_reference_variables_change_only_for_outputs_that_wait_for_them(tmp_path):
    with session() as opened:
        total = v1.get_variable("total", initializer=numbers(3, seed=1), use_resource=False)
        x = v1.placeholder(tf.float32, [3])
        y = x + total
        with tf.control_dependencies([tf.group(v1.assign(total, y * 0.5))]):
            kept = y * total
        opened.run(total.initializer)
        v1.train.Saver().save(opened, str(tmp_path / "model"))
        calls = [([X], [opened.run(kept, {x: X})]) for _ in range(3)]
    assert not irgraph.load(tmp_path, outputs=y.name).states
    check_calls(tmp_path, calls, ["total"], outputs=kept.name)
    assert "TensorFlow" in irgraph.compile(tmp_path, "onnx", outputs=kept.name).verify().reference


def test_states_that_feed_one_another_and_change_in_part():
    module = tf.Module()
    module.ring = tf.Variable(numbers(4, 3), name="memory/ring")
    module.at = tf.Variable(1, name="x")
    module.scratch = tf.Variable(X, name="scratch")

    @tf.function(input_signature=[tf.TensorSpec([3], name="x")])
    def serve(x):
        module.scratch.assign(x * 2)
        y = tf.reduce_sum(module.ring, 0) + tf.gather(module.ring, 1) + module.scratch
        module.ring.scatter_nd_update([[module.at]], [y])
        module.ring.scatter_add(tf.IndexedSlices(1.0, tf.constant([0, 0])))
        tf.function(lambda: module.at.assign((module.at + 1) % 4))()
        return y

    result = irgraph.compile(serve, "onnx")
    assert result.graph.input_names == ("x", "memory/ring", "x_state")
    assert result.graph.output_names[1:] == ("memory/next_ring", "next_x_state")
    assert "TensorFlow" in result.verify().reference
    assert list(irgraph.inspect(serve).inputs) == ["x", "memory/ring", "x_state"]
    graph = irgraph.load(serve)
    check_calls(graph, [([X * k], [serve(X * k)]) for k in range(5)], ["memory/ring", "x_state"])


def test_a_state_that_grows(tmp_path):
    module = tf.Module()
    module.seen = tf.Variable(tf.zeros([0]), shape=[None], name="seen")

    @tf.function(input_signature=[tf.TensorSpec([None], name="x")])
    def serve(x):
        return module.seen.assign(tf.concat([module.seen, x], 0)) * 2

    tf.saved_model.save(module, tmp_path, serve)
    live = irgraph.load(serve)
    calls = [([X[k:]], [serve(X[k:])]) for k in range(3)]
    for model in (tmp_path, live):
        check_calls(model, calls, ["seen"])


def test_a_keras_layer_that_assigns_its_weight():
    class Smooth(keras.layers.Layer):
        def build(self, shape):
            self.mean = self.add_weight((3,), "ones", trainable=False, name="mean")

        def call(self, x):
            self.mean.assign(0.5 * self.mean + x[0])
            return x - self.mean

    model = keras.Sequential([keras.Input([3]), Smooth(name="smooth"), keras.layers.Dense(2)])
    graph, x = irgraph.load(model), numbers(2, 3)
    check_calls(graph, [([x], [model(x)]) for _ in range(3)], ["smooth/mean"])


def test_a_stateful_keras_layer_starts_at_zero():
    lstm = keras.layers.LSTM(2, stateful=True, name="lstm")
    model, x = keras.Sequential([keras.Input(batch_shape=[2, 4, 3]), lstm]), numbers(2, 4, 3)
    check_calls(model, [([x], [np.asarray(model(x))]) for _ in range(2)], ["lstm/h", "lstm/c"])


@pytest.mark.parametrize("writes_first", [True, False])
def test_a_variable_that_one_keras_layer_assigns_for_another_is_refused(writes_first):
    dense = keras.layers.Dense(2, name="reader")
    dense.build((1, 2))

    class Writer(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.bias = dense.bias

        def call(self, x):
            self.bias.assign(self.bias + 1)
            return x + 0

    layers = [Writer(), dense] if writes_first else [dense, Writer()]
    with pytest.raises(irgraph.UnsupportedError, match="shares a variable with"):
        irgraph.load(keras.Sequential([keras.Input((2,)), *layers]))
