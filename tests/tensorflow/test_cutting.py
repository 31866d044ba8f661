"""Choosing inputs, outputs and constants, and what is said when the choice is not clear."""

import shlex

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import irgraph
from tests.support import tf_graphs
from tests.support.numerics import assert_close, check_targets
from tests.support.tf_graphs import graph_def, numbers, v1

X = numbers(3)


def run(model, *inputs, **options):
    return irgraph.evaluate(irgraph.load(model, **options), *inputs)


@pytest.fixture(scope="module")
def frozen():
    with tf_graphs.session() as opened:
        x, logits = tf_graphs.classifier()
        tf_graphs.randomise(opened)
        image = numbers(2, 6, 5, 3)
        features, scores = opened.run(["features:0", logits], {x: image})
        return tf_graphs.freeze(opened, logits), image, features, scores


@pytest.mark.parametrize("name", ["features", "features:0", "features=?,6,5,4"])
def test_an_input_cuts_anywhere(frozen, name):
    model, _, features, scores = frozen
    graph = irgraph.load(model, inputs=name)
    assert (graph.input_names, str(graph.inputs[0].type)) == (("features:0",), "f32[batch,6,5,4]")
    assert_close(irgraph.evaluate(graph, features), [scores])


def test_outputs_are_in_the_order_given(frozen):
    model, image, features, scores = frozen
    assert_close(
        run(model, image, outputs=["logits", "features:0", "x"]), [scores, features, image]
    )


def test_automatic_inputs_and_outputs_follow_the_graph():
    graph = irgraph.load(
        graph_def("b Placeholder\nidle Placeholder\na Placeholder\nz Sub a b\ny Neg a")
    )
    assert (graph.input_names, graph.output_names) == (("b:0", "a:0"), ("z:0", "y:0"))


def test_free_first_axes_are_not_taken_for_one_size():
    product = tf.function(lambda a, b: tf.reshape(a @ tf.transpose(b), [tf.shape(b)[0], -1]))
    a, b = numbers(2, 3), numbers(4, 3)
    concrete = product.get_concrete_function(*[tf.TensorSpec([None, 3])] * 2)
    check_targets(concrete, [([a, b], [product(a, b)])])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": "logit"}, "no tensor logit; did you mean logits"),
        ({"inputs": "x:1"}, "only the output 0"),
        ({"inputs": ["x", "x:0"]}, "selected twice"),
        ({"outputs": ["logits", "logits:0"]}, "selected twice"),
        ({"consts": {"x:0": 1}}, "has the shape"),
        ({"consts": {"features": "text"}}, "is not of type f32"),
        ({"signature": "serve"}, "the model has none"),
        ({"tags": "serve"}, "does not apply to a TensorFlow GraphDef"),
        ({"inputs": "x=1,7,5,3"}, "fixed size 6"),
    ],
)
def test_wrong_options(frozen, options, message):
    with pytest.raises(irgraph.IRGraphError, match=message):
        irgraph.load(frozen[0], **options)


def test_a_forgotten_input_is_named():
    with pytest.raises(irgraph.ModelError, match=r"also need b:0 [\s\S]*--input a --input b:0"):
        irgraph.load(graph_def("a Placeholder\nb Placeholder\ny Sub a b"), inputs="a")


def test_only_the_nodes_that_are_needed_are_judged():
    model = graph_def(
        "x Placeholder\nfront Strange x\nmiddle Neg front\ny Abs middle\n"
        "left Odd y\nright Weird y\nz Add left right"
    )
    assert_close(run(model, X, inputs="front=3", outputs="y"), [np.abs(X)])
    with pytest.raises(irgraph.UnsupportedError, match="--input left=SHAPE") as caught:
        irgraph.load(model)
    named = {refusal.layer for refusal in caught.value.refusals}
    assert named == {"front (Strange)", "left (Odd)", "right (Weird)"}
    assert {refusal.layer for refusal in irgraph.inspect(model).unsupported} == named


def test_a_cut_after_an_unsupported_op_knows_its_type():
    with tf_graphs.session() as opened:
        image = tf.io.decode_png(v1.placeholder(tf.string, []), 3, name="image")
        tf.cast(image, tf.float32)
        graph = irgraph.load(opened.graph_def, inputs={"image": ["h", "w", 3]})
    assert str(graph.inputs[0].type) == "u8[h,w,3]"


def test_an_iterator_is_an_input():
    with tf_graphs.session() as opened:
        data = tf.data.Dataset.from_tensors((np.arange(4), X)).repeat()
        _, x = v1.data.make_one_shot_iterator(data).get_next()
        tf.negative(x)
        graph = irgraph.load(opened.graph_def)
    assert graph.input_names == ("IteratorGetNext:1",)
    assert_close(irgraph.evaluate(graph, X), [-X])


def test_tensors_inside_functions_can_be_named(tmp_path):
    module = tf.Module()
    square = tf.function(lambda x: tf.square(x, "square"))
    module.f = tf.function(
        lambda x: square(tf.sin(square(x), "sine")) + 1, input_signature=[tf.TensorSpec([3])]
    )
    tf.saved_model.save(module, tmp_path, module.f)
    assert_close(run(tmp_path, X, outputs="sine"), [np.sin(X * X)])
    assert_close(run(tmp_path, X, inputs="sine:0"), [X * X + 1])
    with pytest.raises(irgraph.UsageError, match="is ambiguous") as caught:
        irgraph.load(tmp_path, outputs="square")
    first = str(caught.value).partition("give one of ")[2].partition(",")[0]
    assert_close(run(tmp_path, X, outputs=first), [X * X])


def test_the_command_that_an_ambiguous_graph_suggests_works(tmp_path):
    with tf_graphs.session() as opened:
        x, logits = tf_graphs.classifier()
        logits = tf.identity(v1.nn.dropout(logits, v1.placeholder(tf.float32, name="keep_prob")))
        tf.nn.softmax(logits, name="probabilities"), tf.argmax(logits, 1, name="classes")
        tf_graphs.train(logits)
        tf_graphs.randomise(opened)
        v1.train.Saver().save(opened, str(tmp_path / "model"))
    with pytest.raises(irgraph.ModelError, match="outputs: probabilities:0, classes:0") as caught:
        irgraph.load(tmp_path)
    command = shlex.split(str(caught.value).partition("Try: ")[2])
    assert command[3:9] == [
        "--input",
        x.name,
        "--const",
        "keep_prob:0=1",
        "--output",
        "probabilities:0",
    ]
    irgraph.load(command[2], inputs=command[4], consts={"keep_prob:0": 1}, outputs=command[8])
    info = irgraph.inspect(tmp_path)
    assert info.written_by == f"TensorFlow {tf.__version__}"
    assert (list(info.inputs), info.training_switches) == (["x:0"], ["keep_prob:0"])
    assert info.outputs == {"probabilities:0": "f32[batch,9]", "classes:0": "i64[batch]"}
    assert (info.parameter_count, info.unsupported) == (72 + 1080 + 9, [])


@pytest.mark.parametrize("frames", [True, False])
def test_a_bound_switch_chooses_its_branch(frames):
    with tf_graphs.session(frames=frames) as opened:
        x = v1.placeholder(tf.float32, [3], "x")
        outer, inner = (v1.placeholder(tf.bool, name=name) for name in ("outer", "inner"))

        def quiet():
            return tf.cond(inner, lambda: tf.constant(2.0), lambda: tf.constant(3.0))

        y = tf.multiply(x, tf.cond(outer, lambda: tf.random.normal([]), quiet), "y")
        model = opened.graph_def
    for choice, scale in ((True, 2), (False, 3)):
        assert_close(run(model, X, consts={"outer": False, "inner": choice}), [scale * X])
    assert irgraph.load(model, consts={"outer": True}).count_ops()["random"] == 1
    assert "outer:0" in irgraph.load(model, outputs=y.name).input_names


@pytest.mark.parametrize("lowered", [True, False])
@pytest.mark.parametrize("index", [0, 1, 5])
def test_conditionals_on_constants_and_sizes(lowered, index):
    @tf.function(input_signature=[tf.TensorSpec([None])])
    def function(x):
        tf.debugging.assert_positive(tf.abs(x) + 1)
        which = tf.minimum(tf.size(x) + 1, 1) * index
        scale = tf.switch_case(which, [lambda: 2.0, lambda: tf.reduce_sum(x), lambda: 4.0])
        return tf.cond(tf.size(x) >= 0, lambda: x * scale, lambda: tf.random.normal([3]))

    concrete = function.get_concrete_function()
    model = convert_variables_to_constants_v2(concrete, lowered).graph.as_graph_def()
    assert_close(run(model, X), [function(X)])


def _old_dropout(x, keep):
    return x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))


@pytest.mark.parametrize("dropout", [_old_dropout, v1.nn.dropout])
def test_dropout_vanishes_only_when_everything_is_kept(dropout):
    with tf_graphs.session() as opened:
        x = v1.placeholder(tf.float32, [None, 3])
        y = dropout(tf.tanh(x), v1.placeholder(tf.float32, name="keep"))
        model = opened.graph_def
    x = numbers(2, 3)
    check_targets(model, [([x], [np.tanh(x)])], consts={"keep": 1}, outputs=y.name)
    assert "random" not in irgraph.load(model, consts={"keep": 1}, outputs=y.name).count_ops()
    for consts in ({"keep": 0.9}, {}):
        assert irgraph.load(model, consts=consts, outputs=y.name).count_ops()["random"] == 1


def test_a_default_holds_until_it_is_overridden():
    with tf_graphs.session() as opened:
        x = v1.placeholder_with_default(np.ones(3, np.float32), [3], "x")
        tf.multiply(x, v1.placeholder_with_default(2.0, [], "scale"))
        model = opened.graph_def
    assert_close(run(model, X), [2 * X])
    assert_close(run(model, X, consts={"scale": 3}), [3 * X])
    assert_close(run(model, np.float32(5), inputs="scale"), [np.full(3, 5, np.float32)])


def test_a_chain_of_any_length():
    lines = (f"n{i + 1} {'Neg' if i % 20 == 0 else 'Identity'} n{i}" for i in range(100_000))
    assert_close(run(graph_def("\n".join(["n0 Placeholder", *lines])), X), [X])


def test_an_empty_list_of_inputs_leaves_an_array_at_its_default():
    with tf.Graph().as_default() as graph:
        tf.negative(v1.placeholder_with_default([2.0, 3.0], [2], name="gain"), name="y")
    with pytest.warns(UserWarning, match="gain:0 has a default, but becomes an input"):
        assert irgraph.load(graph, outputs="y").input_names == ("gain:0",)
    assert irgraph.evaluate(irgraph.load(graph, inputs=[], outputs="y"))[0].tolist() == [-2, -3]


def test_guards_against_an_empty_axis_survive():
    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def function(x):
        mean = tf.reduce_sum(x, 0) / tf.cast(tf.maximum(tf.shape(x)[0], 1), tf.float32)
        return mean, tf.cond(tf.shape(x)[0] > 0, lambda: 2 * mean, lambda: tf.fill([3], 7.0))

    check_targets(function, [([x], function(x)) for x in (numbers(0, 3), numbers(2, 3))])
