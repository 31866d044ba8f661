"""Each kind of TensorFlow model, under each name that a user may give it."""

import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.framework import op_def_registry
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import irgraph
from irgraph import ops
from irgraph.frontends.tensorflow import TensorFlowFrontend
from irgraph.frontends.tensorflow.convert.converters import supported_ops
from irgraph.frontends.tensorflow.files.result_names import RESULT_NAMES
from irgraph.frontends.tensorflow.scopes.list_ops import LIST_OPS
from tests.support import tf_graphs
from tests.support.numerics import assert_close, check_targets
from tests.support.tf_graphs import numbers, v1


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modèle [1]")
    plain = tmp_path_factory.mktemp("plain")
    sample = tf_graphs.write_classifier(plain)
    shutil.copytree(plain, folder, dirs_exist_ok=True)
    return folder, sample


def check(model, sample, **options):
    graph = irgraph.load(model, **options)
    assert_close(irgraph.evaluate(graph, *sample[0]), sample[1])
    return graph


def weight_names(graph):
    return {node.op.weight for node in graph.walk() if isinstance(node.op, ops.Constant)} - {""}


@pytest.mark.parametrize(
    "name",
    [
        "frozen.pb",
        "frozen.pbtxt",
        "run",
        "run/checkpoint",
        "run/model.ckpt-7",
        "run/model.ckpt-7.meta",
        "run/model.ckpt-7.index",
        "run/model.ckpt-7.data-00001-of-00002",
    ],
)
def test_a_graph_without_a_signature_opens_with_no_options(written, name):
    graph = check(written[0] / name, written[1])
    assert (graph.input_names, graph.output_names) == (("x:0",), ("logits:0",))
    assert weight_names(graph) == {"conv/kernel", "dense/kernel", "dense/bias"}


@pytest.mark.parametrize("name", ["saved", "saved/saved_model.pb"])
def test_a_saved_model_goes_by_its_signature(written, name):
    graph = check(written[0] / name, written[1])
    assert (graph.input_names, graph.output_names) == (("image",), ("scores",))


def test_files_run_on_every_target(written):
    check_targets(written[0] / "run", [written[1]])


def test_an_unfrozen_graph_takes_a_checkpoint_as_weights(written):
    folder, sample = written
    check(folder / "unfrozen.pb", sample, weights=folder / "run")
    with pytest.raises(irgraph.UnsupportedError, match=r"conv/kernel .*--weights"):
        irgraph.load(folder / "unfrozen.pb")


def test_the_format_is_told_from_the_content(written, tmp_path):
    folder, sample = written
    shutil.copy(folder / "frozen.pb", tmp_path / "MODEL.H5")
    check(tmp_path / "MODEL.H5", sample)
    text = "\ufeff# A comment.\r\n" + (folder / "frozen.pbtxt").read_text().replace("\n", "\r\n")
    (tmp_path / "graph").write_bytes(text.encode())
    check(tmp_path / "graph", sample)


def test_files_are_read_without_tensorflow(written):
    script = (
        "import sys, irgraph\n"
        "for name in 'frozen.pb', 'frozen.pbtxt', 'run', 'saved': irgraph.load(name)\n"
        "assert not {'tensorflow', 'keras', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=written[0], check=True)


def test_large_constants_stay_in_the_file(written, tmp_path):
    path = shutil.copy(written[0] / "frozen.pb", tmp_path)
    graph = irgraph.load(path)
    with open(path, "ab") as file:
        file.write(b"\0")
    with pytest.raises(irgraph.ModelError, match="changed after it was opened"):
        irgraph.evaluate(graph, *written[1][0])


def test_a_message_is_read_as_it_was_when_it_was_loaded(written):
    message = v1.GraphDef.FromString((written[0] / "frozen.pb").read_bytes())
    graph = irgraph.load(message)
    message.Clear()
    assert_close(irgraph.evaluate(graph, *written[1][0]), written[1][1])


@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "int8", "uint8", "int32", "int64", "uint64", "bool"]
)
@pytest.mark.parametrize("listed", [[], [3], [1, 0, 5], [1, 2, 0, 4, 5, 6]])
def test_a_constant_repeats_its_last_value(dtype, listed):
    stored = tf.make_tensor_proto(np.zeros((), dtype))
    field, values = stored.ListFields()[-1]
    del values[:]
    for item in listed:
        values.extend(getattr(tf.make_tensor_proto(np.array(item, dtype)), field.name))
    stored.tensor_shape.CopyFrom(tf.TensorShape([2, 3]).as_proto())
    graph = tf_graphs.graph_def("c Const")
    graph.node[0].attr["value"].tensor.CopyFrom(stored)
    check(graph, ([], [tf.make_ndarray(stored)]), outputs="c")


@pytest.mark.parametrize("factor", [2 - 1j, np.array([1j, 2, 3 - 1j])])
def test_complex_constants(factor):
    function = tf.function(
        lambda x: tf.math.imag(tf.complex(x, x * x) * tf.constant(factor, "complex64"))
    )
    x = numbers(2, 3)
    check(function.get_concrete_function(x=tf.TensorSpec([2, 3])), ([x], [function(x)]))


@pytest.mark.parametrize("resource", [False, True])
def test_the_saver_decides_which_tensor_a_variable_holds(tmp_path, resource):
    with tf_graphs.session() as opened:
        x = v1.placeholder(tf.float32, [None, 2], "x")
        a, b = (v1.get_variable(name, [2, 2], use_resource=resource) for name in "ab")
        y = x @ a @ b
        tf_graphs.randomise(opened)
        v1.train.Saver({"a": b, "b": a}).save(opened, str(tmp_path / "swapped"))
        sample = [numbers(3, 2)], [opened.run(y, {x: numbers(3, 2)})]
    check(tmp_path, sample, outputs=y.name)


def test_partitioned_variables(tmp_path):
    with tf_graphs.session() as opened:
        x = v1.placeholder(tf.float32, [None, 2], "x")
        matrix = v1.get_variable("w", [2, 300], partitioner=v1.fixed_size_partitioner(3, axis=1))
        y = tf.matmul(x, matrix)
        tf_graphs.randomise(opened)
        v1.train.Saver().save(opened, str(tmp_path / "parts"))
        sample = [numbers(3, 2)], [opened.run(y, {x: numbers(3, 2)})]
    check(tmp_path / "parts", sample, outputs=y.name)


def test_a_checkpoint_with_no_graph_still_gives_its_weights(tmp_path):
    values = {"kernel": numbers(2, 3), "steps": np.int64(5), "note": "left out"}
    tf.train.Checkpoint(**{k: tf.Variable(v) for k, v in values.items()}).write(tmp_path / "c")
    stored = TensorFlowFrontend().stored_weights(tmp_path / "c.index")
    assert {key.partition("/")[0]: each.load().tolist() for key, each in stored.items()} == {
        "kernel": values["kernel"].tolist(),
        "steps": 5,
    }
    assert irgraph.inspect(tmp_path).parameter_count == 7
    with pytest.raises(irgraph.ModelError, match="weights but no graph"):
        irgraph.load(tmp_path)


def test_a_folder_of_checkpoints_needs_its_note(written, tmp_path):
    folder, sample = written
    run = shutil.copytree(folder / "run", tmp_path / "run")
    (run / "model.ckpt-9.index").touch()
    check(run, sample)
    (run / "checkpoint").write_text('model_checkpoint_path: "../elsewhere"')
    with pytest.raises(
        irgraph.ModelError, match=r"several checkpoints: model.ckpt-7, model.ckpt-9"
    ):
        irgraph.load(run)


def test_tags_choose_a_graph(tmp_path):
    builder = v1.saved_model.Builder(str(tmp_path / "saved"))
    for add, tags, scale in (
        (builder.add_meta_graph_and_variables, ["train"], 2.0),
        (lambda _, *rest: builder.add_meta_graph(*rest), ["serve", "gpu"], 3.0),
    ):
        with tf_graphs.session() as opened:
            x = v1.placeholder(tf.float32, [2])
            signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * scale})
            add(opened, tags, {"only": signature})
    path, x = builder.save(as_text=True).decode(), numbers(2)
    check(path, ([x], [2 * x]), tags="train")
    check(path, ([x], [3 * x]), tags=["gpu", "serve"])
    with pytest.raises(irgraph.ModelError, match="--tag train, or --tag gpu --tag serve"):
        irgraph.load(path)


class Twofold(tf.Module):
    def __init__(self):
        self.matrix = tf.Variable(numbers(3, 4), name="matrix")
        self.same_name = tf.Variable(numbers(4), name="matrix")
        self.offset = tf.constant(numbers(4, seed=1))

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def project(self, x):
        return x @ self.matrix * self.same_name + self.offset

    @tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([2], tf.int32)])
    def rank(self, x, unused):
        values, indices = tf.math.top_k(self.project(x), 2)
        return {"place_10": indices, "place_2": values}


@pytest.mark.parametrize("source", ["module", "file", "loaded"])
def test_signatures_choose_a_function(tmp_path, source):
    model = module = Twofold()
    if source != "module":
        tf.saved_model.save(module, tmp_path, {"project": module.project, "rank": module.rank})
        model = tmp_path if source == "file" else tf.saved_model.load(tmp_path)
    x, unused = numbers(2, 3), np.zeros(2, np.int32)
    assert check(model, ([x], [module.project(x)]), signature="project").input_names == ("x",)
    graph, ranked = irgraph.load(model, signature="rank"), module.rank(x, unused)
    assert (set(graph.input_names), graph.output_names) == (
        {"x", "unused"},
        ("place_2", "place_10"),
    )
    feeds = [{"x": x, "unused": unused}[name] for name in graph.input_names]
    assert_close(irgraph.evaluate(graph, *feeds), [ranked["place_2"], ranked["place_10"]])
    with pytest.raises(irgraph.ModelError, match=r"several \w+: project, rank"):
        irgraph.load(model)
    with pytest.raises(irgraph.UsageError, match="no signature serve; choose from project, rank"):
        irgraph.load(model, signature="serve")


def test_live_functions():
    module, x = Twofold(), numbers(2, 3)
    sample = [x], [module.project(x)]
    concrete = module.project.get_concrete_function()
    frozen = convert_variables_to_constants_v2(concrete)
    for model in (module.project, concrete, frozen, frozen.graph, frozen.graph.as_graph_def()):
        graph = check(model, sample)
    graph = irgraph.load(module.project)
    assert len(weight_names(graph)) == 3
    module.matrix.assign(numbers(3, 4, seed=9))
    assert_close(irgraph.evaluate(graph, x), sample[1])


def test_a_function_with_no_signature_needs_shapes_or_one_trace():
    def double():
        return tf.function(lambda x: 2 * x)

    x, called = numbers(2, 3), double()
    check(double(), ([x], [2 * x]), inputs={"x": [None, 3]})
    check(called, ([x], [called(x)]))
    with pytest.raises(irgraph.ModelError, match="no input_signature"):
        irgraph.load(double())


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_saved_models_that_keras_writes(tmp_path, package):
    layers = package.layers
    words, image = package.Input([4], dtype="int32", name="a"), package.Input([5, 4, 2], name="b")
    features = layers.BatchNormalization()(layers.Conv2D(3, (3, 2), name="conv")(image))
    pooled = [
        layers.Flatten()(layers.Embedding(7, 2)(words)),
        layers.GlobalMaxPooling2D()(features),
    ]
    model = package.Model([words, image], layers.Dropout(0.5)(layers.concatenate(pooled)))
    model.set_weights([np.abs(numbers(*w.shape, seed=i)) for i, w in enumerate(model.weights)])
    model.export(str(tmp_path)) if package is keras else model.save(tmp_path)
    inputs = [np.arange(8, dtype=np.int32).reshape(2, 4) % 7, numbers(2, 5, 4, 2)]
    check_targets(tmp_path, [(inputs, [model(inputs)])])
    assert "conv/kernel" in weight_names(irgraph.load(tmp_path))


def test_result_names_are_those_of_tensorflow():
    for op in {*RESULT_NAMES, *supported_ops(), *LIST_OPS} - {"TensorArrayConcatV3"}:
        definition = op_def_registry.get(op)
        names = [result.name for result in definition.output_arg] if definition else []
        assert RESULT_NAMES.get(op, "").split() == (names if len(names) > 1 else []), op
