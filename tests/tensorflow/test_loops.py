"""While loops in each of their spellings, as a Scan and as a recurrent op."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tf_keras.src.layers.rnn import legacy_cells

import irgraph
from irgraph import ops
from irgraph.passes.raise_recurrent import RaiseRecurrent
from irgraph.passes.raising import RaiseActivations
from irgraph.passes.simplification import Simplify
from tests.support import tf_graphs
from tests.support.numerics import assert_close, check_targets
from tests.support.tf_graphs import numbers, v1

W = numbers(3, 3)


def collect(x, positions, size, **array):
    def step(i, h, out):
        h = tf.tanh(h @ W + rows.read(i))
        return i + positions[2], h, out.write(i, h)

    rows = tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x)
    out = tf.TensorArray(tf.float32, size, element_shape=x.shape[1:], **array)
    _, h, out = tf.while_loop(lambda i, *_: i < positions[1], step, (positions[0], x[0], out))
    return h, out.stack()


def count_up(x):
    def step(i, total):
        return i + 2, total * 0.5 + tf.cast(i, tf.float32) * x

    last, total = tf.while_loop(lambda i, _: i <= 7, step, (1, x))
    return total * tf.cast(last, tf.float32)


def index_by_counter(x):
    def step(i, total):
        return i + 1, total * x[:, i] + tf.gather(x, 1 - i, axis=1)

    return tf.while_loop(lambda i, _: i < 2, step, (0, x[:, 0]))[1]


def unused_variable(x):
    def step(i, y, noise):
        return i + 1, tf.sin(y), noise + tf.random.normal([])

    return tf.while_loop(lambda i, *_: i < 3, step, (0, x, 0.0))[1]


def nested(x):
    return tf.map_fn(lambda rows: tf.scan(lambda a, row: tf.tanh(a + row * x[0, 0]), rows), x)


LOOPS = {
    "map": lambda x: tf.map_fn(lambda row: tf.nn.softmax(row @ W), x),
    "scan": lambda x: tf.scan(lambda a, row: tf.tanh(a @ W) + row, x, tf.ones([2, 3])),
    "scan_from_the_first": lambda x: tf.scan(lambda a, row: a * row + 1, x),
    "scan_backwards": lambda x: tf.scan(lambda a, row: a * row + 1, x, x[0], reverse=True),
    "fold_right": lambda x: tf.foldr(lambda a, row: a * 0.5 - row, x),
    "growing_list": lambda x: collect(x, (0, tf.shape(x)[0], 1), 0, dynamic_size=True),
    "part_of_a_list": lambda x: collect(x, (1, 3, 1), tf.shape(x)[0]),
    "no_steps": lambda x: tf.while_loop(lambda i, _: i < 0, lambda i, y: (i + 1, -y), (0, x))[1],
    "count_up": count_up,
    "index_by_counter": index_by_counter,
    "unused_variable": unused_variable,
    "nested": nested,
    "vectorized": lambda x: tf.vectorized_map(lambda i: x[i] @ W, tf.range(tf.shape(x)[0])),
}


@pytest.mark.parametrize("spelling", ["frames", "functions", "lowered"])
@pytest.mark.parametrize("name", LOOPS)
def test_a_counting_loop_is_a_scan(name, spelling):
    inputs = [numbers(steps, 2, 3) for steps in (4, 7)]
    if spelling == "lowered":
        function = tf.function(LOOPS[name], autograph=False)
        concrete = function.get_concrete_function(tf.TensorSpec([None, 2, 3]))
        model, outputs = convert_variables_to_constants_v2(concrete).graph.as_graph_def(), None
        samples = [([x], tf.nest.flatten(concrete(x))) for x in inputs]
    else:
        with tf_graphs.session(frames=spelling == "frames") as opened:
            source = v1.placeholder(tf.float32, [None, 2, 3])
            outputs = [y.name for y in tf.nest.flatten(LOOPS[name](source))]
            model = opened.graph_def
            samples = [([x], opened.run(outputs, {source: x})) for x in inputs]
    assert "while" not in irgraph.load(model, outputs=outputs).count_ops()
    check_targets(model, samples, outputs=outputs)


@pytest.mark.parametrize("frames", [True, False])
def test_a_variable_that_cannot_be_compiled_is_named_once_an_output_needs_it(frames):
    def step(i, y, noise):
        return i + 1, y + noise, tf.ensure_shape(tf.numpy_function(np.sin, [noise], y.dtype), [])

    with tf_graphs.session(frames=frames) as opened:
        x = v1.placeholder(tf.float32, [None])
        _, y, _ = tf.while_loop(lambda i, *_: i < 3, step, (0, x, 0.0), name="loop")
        with pytest.raises(irgraph.UnsupportedError, match=r"\(PyFunc\): the op PyFunc"):
            irgraph.load(opened.graph_def, outputs=y.name)


@pytest.mark.parametrize(
    "options", [{"consts": {"while/step": 2}}, {"outputs": "while/scaled"}], ids=["const", "output"]
)
def test_a_tensor_inside_a_loop_cannot_be_chosen(options):
    def step(i, y):
        return i + 1, tf.multiply(y, tf.constant(3.0, name="step"), "scaled")

    with tf_graphs.session() as opened:
        _, y = tf.while_loop(lambda i, _: i < 2, step, (0, v1.placeholder(tf.float32, [2])))
        with pytest.raises(irgraph.IRGraphError, match="inside a loop"):
            irgraph.load(opened.graph_def, **{"outputs": y.name} | options)


def check_raised(model, samples, expected, **options):
    """The pass leaves these ops and the same numbers, and the whole pipeline runs right."""
    graph = irgraph.load(model, **options)
    for each in (Simplify(), RaiseActivations(), RaiseRecurrent()):
        each.run(graph)
    loops = [node.op for node in graph if isinstance(node.op, ops.Scan | ops.Recurrent)]
    assert [op.mnemonic for op in loops] == expected.split()
    for inputs, outputs in samples:
        assert_close(irgraph.evaluate(graph, *inputs), outputs)
    check_targets(model, samples, **options)


def sequences(masked=False):
    inputs = [numbers(3, 5, 3), numbers(2, 2, 3)]
    if masked:
        inputs[0][0, :2] = inputs[0][1, 2] = inputs[0][1, 4] = inputs[0][2] = 0
    return inputs


def with_state(layer, count=1):
    def call(x):
        states = [x[:, 0, :2] + 1, x[:, 1, 1:]][:count]
        # Keras 3 does not find the mask by itself once it is given a state.
        mask = {"mask": getattr(x, "_keras_mask", None)} if isinstance(layer, keras.Layer) else {}
        return layer(x, initial_state=states, **mask)

    return call


ALL = {"return_sequences": True, "return_state": True}

KERAS_LAYERS = {
    "lstm": ("lstm", False, lambda k: k.LSTM(4, **ALL)),
    "lstm_hard": ("lstm", False, lambda k: k.LSTM(1, "relu", "hard_sigmoid", go_backwards=True)),
    "lstm_with_state": ("lstm", False, lambda k: with_state(k.LSTM(2, use_bias=False, **ALL), 2)),
    "lstm_masked": ("lstm", True, lambda k: k.LSTM(4, **ALL)),
    "gru": ("gru", False, lambda k: k.GRU(4, **ALL)),
    "gru_reset_before": ("gru", True, lambda k: k.GRU(3, reset_after=False)),
    "gru_both_ways": ("gru gru", True, lambda k: k.Bidirectional(k.GRU(2, return_sequences=True))),
    "rnn": ("rnn", False, lambda k: k.SimpleRNN(4, **ALL)),
    "stacked": ("gru lstm", True, lambda k: k.RNN([k.GRUCell(2), k.LSTMCell(4)], True)),
    "other_activation": ("scan", False, lambda k: k.LSTM(4, "gelu")),
    "masked_with_state": ("gru", True, lambda k: with_state(k.GRU(2, return_sequences=True))),
}


@pytest.mark.parametrize("package", [keras, tf_keras])
@pytest.mark.parametrize("name", KERAS_LAYERS)
def test_keras_cells(name, package):
    expected, masked, make = KERAS_LAYERS[name]
    x = package.Input([None, 3])
    y = make(package.layers)(package.layers.Masking()(x) if masked else x)
    model = package.Model(x, y)
    model.set_weights([numbers(*w.shape, seed=i) for i, w in enumerate(model.weights)])
    function = tf.function(lambda x: model(x), autograph=False)
    concrete = function.get_concrete_function(tf.TensorSpec([None, None, 3]))
    samples = [([x], tf.nest.flatten(concrete(tf.constant(x)))) for x in sequences(masked)]
    check_raised(concrete, samples, expected)


@pytest.mark.parametrize(("expected", "width"), [("gru", 3), ("scan", 1)])
def test_a_gate_that_all_units_share_is_not_a_gru(expected, width):
    def cell(h, x):
        gates = tf.sigmoid(tf.concat([x, h], 1) @ numbers(6, 6))
        z, r = gates[:, :width], gates[:, 3:]
        return z * h + (1 - z) * tf.tanh(x @ W + (r * h) @ W.T)

    function = tf.function(lambda x: tf.scan(cell, x, x[0]), autograph=False)
    x = numbers(4, 2, 3)
    check_raised(function, [([x], [function(x)])], expected)


FIRST_CELLS = {
    "lstm": ("lstm", lambda c: c.BasicLSTMCell(4)),
    "gru": ("gru", lambda c: c.GRUCell(4)),
    "rnn": ("rnn", lambda c: c.BasicRNNCell(4)),
    "stacked": ("lstm gru", lambda c: c.MultiRNNCell([c.LSTMCell(2), c.GRUCell(3)])),
    "peepholes": ("scan", lambda c: c.LSTMCell(4, use_peepholes=True)),
}


@pytest.mark.parametrize("has_lengths", [False, True])
@pytest.mark.parametrize("name", FIRST_CELLS)
def test_the_cells_of_tensorflow_1(name, has_lengths):
    expected, make = FIRST_CELLS[name]
    with tf_graphs.session() as opened:
        x = v1.placeholder(tf.float32, [None, None, 3], "x")
        lengths = [v1.placeholder(tf.int32, [None], "lengths")] * has_lengths
        results = tf.nest.flatten(v1.nn.dynamic_rnn(make(legacy_cells), x, *lengths, dtype=x.dtype))
        tf_graphs.randomise(opened)
        feeds = zip(sequences(), (np.int32([3, 0, 4]), np.int32([2, 1])), strict=True)
        feeds = [pair[: 1 + has_lengths] for pair in feeds]
        samples = [
            (f, opened.run(results, dict(zip([x, *lengths], f, strict=True)))) for f in feeds
        ]
        model = tf_graphs.freeze(opened, *results)
    check_raised(model, samples, expected, outputs=[y.name for y in results])


def test_a_state_whose_rows_become_a_fixed_number():
    """Its first size is not another name for 4, as that of a recurrent state could be."""
    with tf_graphs.session(frames=False) as opened:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        step = lambda i, y: (i + 1, tf.tanh(tf.reduce_mean(y, 0) * numbers(4, 3)))  # noqa: E731
        y = tf.while_loop(lambda i, _: i < 3, step, (0, x))[1]
        samples = [([a], [opened.run(y, {x: a})]) for a in (numbers(1, 3), numbers(6, 3))]
        graph = irgraph.load(opened.graph_def, inputs="x", outputs=[y.name])
    check_targets(graph, samples)
