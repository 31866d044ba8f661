"""Keras layers and models that are the user's own code."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import irgraph
from irgraph import ops
from tests.support.keras_models import REAL_RUNTIMES
from tests.support.numerics import assert_close, check_targets
from tests.support.tf_graphs import numbers

both_kerases = pytest.mark.parametrize("k", [keras, tf_keras])


def user_classes(k):
    class Block(k.layers.Layer):
        """Its sublayers have one shape, and are not made in the order of their names."""

        def __init__(self, power=1, **options):
            super().__init__(**options)
            self.power = power
            self.second = k.layers.Dense(3, activation="tanh")
            self.norm = k.layers.BatchNormalization()
            self.first = [k.layers.Dense(3), k.layers.Dropout(0.5), k.layers.Dense(3)]

        def build(self, shape):
            self.gain = self.add_weight(name="gain", shape=[3])

        def call(self, x, training=None):
            for layer in self.first:
                x = layer(x)
            y = self.second(self.norm(x, training=training)) * self.gain**self.power
            return tf.reshape(y, [tf.shape(x)[0], -1, 3])

        def get_config(self):
            return super().get_config() | {"power": self.power}

    class Net(k.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.tail = k.layers.Dense(2)
            self.block = Block()

        def call(self, x):
            y = self.block(x)
            return {"scores": self.tail(y), "features": y}

    return {"Block": Block, "Net": Net}


def samples(model, *shapes):
    inputs = [numbers(*shape) for shape in shapes]
    model(inputs[0])
    model.set_weights([np.abs(numbers(*w.shape, seed=i)) for i, w in enumerate(model.weights)])
    return [([x], tf.nest.flatten(model(x))) for x in inputs]


def around(k, layer):
    x = k.Input([None, None, 2])
    return k.Model(x, k.layers.Dense(2)(layer(k.layers.Conv2D(3, (2, 1), name="conv")(x))))


IMAGES = (2, 4, 5, 2), (3, 3, 2, 2)


@both_kerases
def test_a_live_layer_is_traced_alone(k):
    model = around(k, user_classes(k)["Block"](name="block"))
    expected = samples(model, *IMAGES)
    check_targets(model, expected)
    graph = irgraph.load(model)
    origins = {node.origin.name for node in graph if isinstance(node.op, ops.Conv | ops.Tanh)}
    assert origins == {"conv", "block"}
    assert "block" in {node.result.name for node in graph}


@both_kerases
@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_file_is_traced_with_the_classes_supplied(k, suffix, tmp_path):
    classes, path = user_classes(k), tmp_path / f"model.{suffix}"
    model = around(k, classes["Block"](power=2))
    expected = samples(model, *IMAGES)
    model.save(str(path))
    check_targets(path, expected, custom_objects=classes)
    with pytest.raises(irgraph.UnsupportedError, match="Block"):
        irgraph.load(path)


def cell_class(k):
    class Leaky(k.layers.Layer):
        state_size = 3

        def build(self, shape):
            self.kernel = self.add_weight(name="kernel", shape=[shape[-1], 3])
            self.decay = self.add_weight(name="decay", shape=[3])
            self.built = True

        def call(self, x, states):
            h = tf.sin(x @ self.kernel) + self.decay * states[0]
            return h, [h]

    return Leaky


@both_kerases
def test_a_recurrent_layer_is_traced_with_its_cell(k, tmp_path):
    cell, x = cell_class(k), k.Input([None, 2])
    with k.utils.custom_object_scope({"Leaky": cell}):
        y = k.layers.Bidirectional(k.layers.RNN(cell(), return_sequences=True))
        model = k.Model(x, k.layers.RNN([cell(), k.layers.GRUCell(2)])(y(x)))
    expected = samples(model, (2, 5, 2), (3, 4, 2))
    check_targets(model, expected)
    for path in (tmp_path / "model.keras", tmp_path / "model.h5"):
        model.save(str(path))
        check_targets(path, expected, custom_objects={"Leaky": cell}, without=REAL_RUNTIMES)


def test_attention_inside_a_traced_layer_removes_the_mask():
    class Attend(keras.layers.Layer):
        def build(self, shape):
            self.heads = keras.layers.MultiHeadAttention(1, 2)
            self.heads.build(shape, shape)

        def call(self, x, mask=None):
            return self.heads(x, x)

    x = keras.Input([None, 2])
    masked = keras.layers.Masking()(x)
    y = keras.layers.Add()([masked, Attend()(masked)])
    model = keras.Model(x, keras.layers.GlobalAveragePooling1D()(y))
    padded = numbers(2, 4, 2) * np.float32([[1], [1], [0], [1]])
    samples(model, (2, 4, 2))
    check_targets(model, [([padded], [model(padded)])], without=REAL_RUNTIMES)


@both_kerases
def test_a_functional_model_with_its_own_call_and_a_lambda_activation(k):
    class Shifted(k.Model):
        def call(self, x, training=None, mask=None):
            return super().call(x) + 1

    x = k.Input([3])
    y = k.layers.Dense(2, activation=lambda t: t * tf.sin(t))(x)
    for model in (k.Model(x, y), Shifted(x, y)):
        check_targets(model, samples(model, (2, 3), (4, 3)), without=REAL_RUNTIMES)


@both_kerases
def test_a_model_whose_call_takes_two_arguments(k):
    class Gated(k.Model):
        def __init__(self):
            super().__init__()
            self.dense = k.layers.Dense(2)

        def call(self, x, gate, training=None):
            return self.dense(x) * gate

    model, pairs = Gated(), [[numbers(n, 3), numbers(n, 2)] for n in (2, 4)]
    expected = [(pair, [model(*pair)]) for pair in pairs]
    shapes = {"x": [None, 3], "gate": [None, 2]} if k is keras else None
    check_targets(model, expected, without=REAL_RUNTIMES, inputs=shapes)


@both_kerases
def test_a_tied_weight_stays_one_parameter(k):
    class Head(k.layers.Layer):
        def __init__(self, table):
            super().__init__()
            self.table = table

        def call(self, x):
            return tf.matmul(x, self.table.embeddings, transpose_b=True)

    ids, table = k.Input([None], dtype="int32"), k.layers.Embedding(7, 3)
    model, x = k.Model(ids, Head(table)(table(ids))), np.int32([[1, 6, 2]])
    result = irgraph.compile(model, "pytorch")
    assert_close(result.run(x), [model(x)])
    assert [tuple(each.shape) for each in result.load().parameters()] == [(7, 3)]


PLUGIN = """
import keras

class PluginShift(keras.layers.Layer):
    def build(self, shape):
        self.shift = self.add_weight(shape=shape[-1:])

    def call(self, x):
        return keras.ops.sin(x) + self.shift
"""


def test_a_plugin_supplies_classes(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    exec(PLUGIN, defined := {"__name__": "mine"})
    model = around(keras, defined["PluginShift"]())
    expected = samples(model, *IMAGES)
    model.save(tmp_path / "model.keras")
    check_targets(tmp_path / "model.keras", expected, plugins=tmp_path / "mine.py")


def sorted_rows(x, scale=1.0):
    steps = [tf.reverse(x, [-1]) * scale for _ in range(2)]
    return tf.cumsum(sum(steps), -1)


@both_kerases
def test_lambdas_and_activations(k, tmp_path):
    function = k.layers.Lambda(sorted_rows, arguments={"scale": 3.0}, name="mine")
    model = around(k, lambda x: k.layers.Dense(4, activation=sorted_rows)(function(x)))
    expected = samples(model, *IMAGES)
    check_targets(model, expected)
    model.save(str(tmp_path / "model.keras"))
    supplied = {"sorted_rows": sorted_rows, "mine": sorted_rows}
    check_targets(tmp_path / "model.keras", expected, custom_objects=supplied)


@both_kerases
def test_a_subclassed_model_is_traced_whole(k):
    model = user_classes(k)["Net"]()
    with pytest.raises(irgraph.ModelError, match="no weights yet"):
        irgraph.load(model)
    expected = samples(model, (2, 4, 3), (3, 4, 3), (1, 6, 3))
    check_targets(model, expected[:2])
    graph = irgraph.load(model, inputs={"words": [None, "steps", 3]})
    assert (graph.input_names, graph.output_names) == (("words",), ("features", "scores"))
    check_targets(graph, expected)


def test_a_subclassed_model_in_a_file(tmp_path):
    classes = user_classes(keras)
    model = classes["Net"]()
    expected = samples(model, (2, 4, 3), (3, 4, 3))
    model.save(tmp_path / "net.keras")
    check_targets(tmp_path / "net.keras", expected, custom_objects=classes)


@both_kerases
def test_masks_go_in_and_come_out(k):
    class Thin(k.layers.Layer):
        def call(self, x, mask=None):
            return (x + tf.reduce_sum(tf.cast(mask, x.dtype), 1)[:, None, None])[:, ::2]

        def compute_mask(self, x, mask=None):
            return mask[:, ::2]

    x = k.Input([None, 3])
    model = k.Model(x, k.layers.GlobalAveragePooling1D()(Thin()(k.layers.Masking()(x))))
    x = numbers(2, 5, 3)
    x[0, 2] = x[1, 3:] = 0
    check_targets(model, [([x], [model(x)])])


@both_kerases
def test_a_layer_that_is_called_twice_has_its_weights_once(k):
    block, x = user_classes(k)["Block"](name="block"), k.Input([4, 3])
    model = k.Model(x, block(block(x)))
    check_targets(model, samples(model, (2, 4, 3)))
    constants = [node.op for node in irgraph.load(model) if isinstance(node.op, ops.Constant)]
    weights = {op.data: op.weight for op in constants if op.weight.endswith("kernel")}
    assert len(weights) == len(set(weights.values())) == 3


def test_python_loops_over_tensors():
    class Decay(tf_keras.layers.Layer):
        def call(self, x):
            total = x[:, 0]
            for step in tf.range(1, tf.shape(x)[1]):
                total = 0.5 * total + x[:, step]
            return total

    x = tf_keras.Input([None, 3])
    model = tf_keras.Model(x, Decay()(x))
    check_targets(model, samples(model, (2, 4, 3), (1, 2, 3)))


def test_what_cannot_be_traced_is_refused_by_layer():
    class Invert(keras.layers.Layer):
        def call(self, x):
            return tf.linalg.inv(x)

    class Eager(keras.layers.Layer):
        def call(self, x):
            return x.numpy()

        def compute_output_shape(self, shape):
            return shape

    x = keras.Input([3, 3])
    with pytest.raises(irgraph.UnsupportedError) as caught:
        irgraph.load(keras.Model(x, Eager(name="b")(Invert(name="a")(x))))
    reasons = dict(caught.value.refusals)
    assert "MatrixInverse" in reasons["a (Invert)"]
    assert "cannot be traced" in reasons["b (Eager)"]


def test_code_in_a_config_is_never_handed_to_keras(tmp_path):
    class Wrapper(keras.layers.Layer):
        def __init__(self, inner=None, **options):
            super().__init__(**options)
            self.inner = inner

        def call(self, x):
            return self.inner(x)

        def get_config(self):
            return super().get_config() | {"inner": keras.saving.serialize_keras_object(self.inner)}

    around(keras, Wrapper(keras.layers.Lambda(sorted_rows))).save(tmp_path / "model.keras")
    with pytest.raises(irgraph.UnsupportedError, match="never run"):
        irgraph.load(tmp_path / "model.keras", custom_objects={"Wrapper": Wrapper})
