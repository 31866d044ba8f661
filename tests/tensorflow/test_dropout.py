"""A graph's dropout follows `module.train()`, or a warning names it."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch

import irgraph
from tests.support.keras_models import randomize
from tests.support.numerics import assert_close

v1 = tf.compat.v1
X = np.random.default_rng(0).uniform(1, 2, (400, 5, 6)).astype("float32")


def compiled(source, **options):
    """The module, and the lines of the warning about training."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        module = irgraph.compile(source, "pytorch", **options).load()
    texts = [str(each.message) for each in caught if "in training" in str(each.message)]
    return module, [line.strip() for text in texts for line in text.splitlines()[1:]]


def switched(function, *, version=1, name="drop"):
    """A graph that applies the function to its input if `is_training`, which is off."""
    (v1.enable_control_flow_v2 if version == 2 else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            x = tf.abs(v1.placeholder(tf.float32, [None, 5, 6], "x"))
            is_training = v1.placeholder_with_default(False, (), "is_training")
            y = v1.cond(is_training, lambda: function(x), lambda: tf.identity(x), name=name)
            tf.abs(y, name="y")
    finally:
        v1.enable_control_flow_v2()
    return graph.as_graph_def()


def floored(x, keep=0.7, shape=None):
    """As TensorFlow wrote it up to 1.12, and as EfficientNet writes its stochastic depth."""
    return x / keep * tf.floor(keep + tf.random.uniform(shape or tf.shape(x)))


DROPOUTS = {
    "select": (lambda x: tf.nn.dropout(x, 0.3), ()),
    "cast": (lambda x: x * (1 / 0.7) * tf.cast(tf.random.uniform(tf.shape(x)) >= 0.3, x.dtype), ()),
    "floor": (floored, ()),
    "channels": (lambda x: tf.nn.dropout(x, 0.3, [tf.shape(x)[0], 1, 6]), (1,)),
    "depth": (lambda x: floored(x, shape=[tf.shape(x)[0], 1, 1]), (1, 2)),
}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", DROPOUTS)
def test_dropout_in_a_conditional_is_kept(name, version):
    function, shared = DROPOUTS[name]
    module, lost = compiled(switched(function, version=version), outputs="y")
    assert lost == []
    assert_close([module(torch.from_numpy(X)).numpy()], [X])
    torch.manual_seed(0)
    ratios = module.train()(torch.from_numpy(X)).numpy() / X
    is_kept = ratios > 0
    assert np.allclose(ratios[is_kept], 1 / 0.7, rtol=1e-5)
    assert is_kept.mean() == pytest.approx(0.7, abs=0.06)
    assert tuple(a for a in range(3) if (is_kept.any(a) == is_kept.all(a)).all()) == shared


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + tf.random.normal(tf.shape(x)),
        lambda x: x * tf.floor(0.7 + tf.random.uniform(tf.shape(x))),
        lambda x: tf.nn.dropout(2 * x, 0.3),
        lambda x: tf.nn.dropout(tf.tanh(x), 0.3),
    ],
)
def test_other_noise_in_a_conditional_is_named(function, version):
    module, [line] = compiled(switched(function, version=version), outputs="y")
    assert line.startswith("dropout or noise: drop/")
    assert_close([module.train()(torch.from_numpy(X)).numpy()], [X])


def test_a_rate_that_is_fed():
    with tf.Graph().as_default() as outer:
        keep = v1.placeholder(tf.float32, (), "keep_prob")
        x = v1.placeholder(tf.float32, [None, 3], "x")
        v1.nn.dropout(x, keep_prob=keep, name="always")
        is_training = v1.placeholder(tf.bool, (), "is_training")
        tf.abs(tf.cond(is_training, lambda: v1.nn.dropout(x, keep_prob=keep), lambda: x), "y")
        tf.identity(x, "Logits/Dropout_1b/Identity")
    graph = outer.as_graph_def()
    _, lost = compiled(graph, outputs="always/SelectV2", consts={"keep_prob": 1})
    assert lost == ["dropout whose rate is not in the graph: always"]
    _, lost = compiled(graph, outputs="Logits/Dropout_1b/Identity")
    assert lost == ["dropout whose rate is not in the graph: Logits/Dropout_1b"]
    module, lost = compiled(graph, outputs="y", consts={"keep_prob": 0.75, "is_training": False})
    assert ([each.p for each in module.children()], lost) == ([0.25], [])
    module, [line] = compiled(graph, outputs="y", consts={"is_training": False})
    assert line.startswith("dropout or noise: cond/")
    assert module(torch.ones(1, 3)).tolist() == [[1, 1, 1]]


def test_the_training_variants_of_a_saved_model(tmp_path):
    L = tf_keras.layers
    start = tf_keras.Input((5, 6))
    x = L.Dropout(0.3, name="dropout")(start)
    x = L.MultiHeadAttention(2, 3, dropout=0.2)(x, x)
    inner = [L.SpatialDropout1D(0.4), L.Dropout(0.0), L.GaussianNoise(1e-9, name="jitter")]
    model = tf_keras.Model(start, tf_keras.Sequential(inner, name="inner")(x), name="net")
    randomize(model).save(tmp_path)
    module, lost = compiled(tmp_path)
    assert lost == ["dropout or noise: net/inner/jitter/random_normal/RandomStandardNormal"]
    assert [each.p for each in module.modules() if hasattr(each, "p")] == [0.3, 0.2, 0.4]
    assert_close([module(torch.from_numpy(X)).detach().numpy()], [model(X).numpy()])
    is_kept = (module.train()(torch.from_numpy(X)) != 0).numpy()
    assert (is_kept.any(1) == is_kept.all(1)).all()
    assert "jitter" in compiled(tf.saved_model.load(tmp_path))[1][0]


def test_saved_models_that_show_only_that_something_is_random(tmp_path):
    module = tf.Module()
    module.call = tf.function(lambda x, training: tf.nn.dropout(x, 0.5) if training else -x)
    spec = tf.TensorSpec([None, 3])
    module.call.get_concrete_function(spec, True)
    tf.saved_model.save(module, tmp_path / "own", module.call.get_concrete_function(spec, False))
    assert compiled(tmp_path / "own")[1] == [
        "dropout or noise: dropout/random_uniform/RandomUniform"
    ]
    stack = [keras.Input((3,)), keras.layers.Dropout(0.5), keras.layers.Dense(2)]
    keras.Sequential(stack).export(tmp_path / "exported", verbose=False)
    [line] = compiled(tmp_path / "exported")[1]
    assert line.startswith("any dropout or noise, of which the file has only the seeds: ")
    [line] = compiled(tf.saved_model.load(tmp_path / "exported"))[1]
    assert line.startswith("dropout or noise: ")


def test_a_live_module_names_what_its_trace_leaves_out():
    class Net(tf.Module):
        def __init__(self, layers):
            self.stack = [layers.Dropout(0.5, name="dropout"), layers.Dropout(0.0, name="idle")]

        def __call__(self, x, training=False):
            return tf.abs(self.stack[1](self.stack[0](x, training=training)))

    argument = "what the function does when this argument is true: training"
    assert compiled(Net(keras.layers), inputs=["x=?,3"])[1] == [
        "dropout or noise: dropout",
        argument,
    ]
    assert compiled(Net(tf_keras.layers), inputs=["x=?,3"])[1] == [
        "dropout whose rate is not in the graph: dropout",
        argument,
    ]
    assert compiled(tf.function(lambda x, scale=False: -x), inputs=["x=?,3"])[1] == []


@pytest.mark.parametrize("version", [1, 2])
def test_a_conditional_that_is_called_dropout_loses_nothing(version):
    module, lost = compiled(switched(floored, version=version, name="dropout"), outputs="y")
    assert ([each.p for each in module.children()], lost) == ([0.3], [])


def test_the_side_of_a_select_that_is_not_taken():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        is_training = v1.placeholder_with_default(False, (), "is_training")
        x = tf.where(is_training, tf.nn.dropout(x, 0.3), x)
        tf.abs(tf.where(is_training, x + tf.random.normal(tf.shape(x)), x, "jitter"), "y")
    module, lost = compiled(graph.as_graph_def(), outputs="y")
    assert [each.p for each in module.children()] == [0.3]
    assert lost == ["dropout or noise: jitter"]
    assert module(torch.ones(9, 3)).unique().tolist() == [1]
    assert module.train()(torch.ones(99, 3)).unique().tolist() == pytest.approx([0, 1 / 0.7])


def test_a_conditional_with_noise_on_both_sides():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        sides = (lambda: tf.nn.dropout(x, 0.5)), (lambda: tf.nn.dropout(x, 0.1))
        tf.abs(tf.cond(v1.placeholder_with_default(False, (), "is_training"), *sides), "y")
    [line] = compiled(graph.as_graph_def(), outputs="y")[1]
    assert line.startswith("dropout or noise: cond/")
