"""verify against Keras and TensorFlow themselves."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import irgraph
from irgraph import VerificationError, ops
from irgraph.frontends.keras.convert import converters as keras_converters
from irgraph.frontends.tensorflow.convert import converters as tf_converters

IR = "the unoptimised IR"


@pytest.fixture(autouse=True)
def _own_converters(monkeypatch):
    tf_converters.supported_ops()
    monkeypatch.setattr(tf_converters, "_CONVERTERS", dict(tf_converters._CONVERTERS))
    monkeypatch.setattr(keras_converters, "_supplied", {})


def verify(model, **options):
    return irgraph.compile(model, "onnx", **options).verify()


def fault_of(model, **options):
    with pytest.raises(VerificationError) as caught:
        verify(model, **options)
    return caught.value.stage, caught.value.layer


def randomised(model):
    rng = np.random.default_rng(0)
    model.set_weights([rng.uniform(-0.5, 0.5, w.shape) for w in model.get_weights()])
    return model


def keras_model(package):
    layers = package.layers
    image, ids = layers.Input((5, 7, 3), name="image"), layers.Input((4,), name="ids")
    block = [layers.Conv2D(3, (3, 2), padding="same"), layers.LeakyReLU(name="leaky")]
    block = package.Sequential([layers.Input((5, 7, 3)), *block], name="block")
    pooled = layers.GlobalAveragePooling2D(name="pooled")(block(block(image)))
    words = layers.GRU(3)(layers.Embedding(6, 2, mask_zero=True)(ids))
    logits = layers.Dense(2, name="logits")(pooled * 2.0 + words)
    return randomised(package.Model([image, ids], [logits, pooled]))


@pytest.fixture(scope="module", params=[keras, tf_keras], ids=["keras", "tf_keras"])
def model(request):
    return keras_model(request.param)


def saved(model, form, folder):
    """The model and the options that open it. The files have names that Keras would refuse."""
    if form == "live":
        return model, {}
    if form == "json":
        (folder / "model").write_text(model.to_json())
        weights = folder / ("w.weights.h5" if isinstance(model, keras.Model) else "w.h5")
        model.save_weights(weights)
        return folder / "model", {"weights": weights.rename(folder / "weights")}
    model.save(folder / f"model.{form}")
    return (folder / f"model.{form}").rename(folder / "model"), {}


@pytest.mark.parametrize("form", ["live", "keras", "json"])
def test_keras_is_the_reference_in_the_version_that_wrote_the_model(model, form, tmp_path):
    source, options = saved(model, form, tmp_path)
    report = verify(source, io_layout="channels_first", **options)
    assert report.warnings == ()
    assert report.reference.startswith("Keras 3" if isinstance(model, keras.Model) else "tf_keras")


def test_a_part_of_a_keras_model_runs_on_keras(model):
    assert verify(model, inputs=["block/leaky"], outputs=["pooled"]).warnings == ()
    assert verify(model, consts={"ids": [3, 1, 0, 2]}).warnings == ()


@pytest.mark.parametrize("form", ["live", "keras"])
def test_a_fault_in_a_keras_converter_is_located(model, form, tmp_path):
    @irgraph.keras_layer("LeakyReLU", ignore=["alpha", "negative_slope"])
    def with_the_wrong_slope(layer, x):
        return layer.b.emit(ops.LeakyRelu(x, 0.01))

    assert fault_of(saved(model, form, tmp_path)[0]) == ("frontend", "block/leaky (LeakyReLU)")


def test_a_subclassed_model_is_called():
    class Gated(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(3)

        def call(self, x):
            return {"gated": self.dense(x) * x, "twice": 2 * x}

    model = Gated()
    model(np.ones((1, 3), np.float32))
    assert verify(randomised(model)).warnings == ()


def small(package, *layers):
    stack = [package.layers.Input((3,)), package.layers.Dense(3, name="dense"), *layers]
    return randomised(package.Sequential(stack))


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_keras_opens_an_hdf5_file_unless_it_has_a_lambda(package, tmp_path, monkeypatch):
    small(package).save(tmp_path / "plain.h5")
    assert verify(tmp_path / "plain.h5").warnings == ()
    small(package, package.layers.Lambda(lambda x: x * 2.0)).save(tmp_path / "lambda.h5")
    monkeypatch.setattr(package.models, "load_model", lambda *_, **__: pytest.fail("opened"))
    report = verify(tmp_path / "lambda.h5", outputs="dense")
    assert report.reference == IR
    assert "would run code that the file names (Lambda)" in report.warnings[0]


@pytest.mark.parametrize(
    "entry",
    [
        {"module": "json", "class_name": "JSONDecoder", "config": {}},
        {"module": "keras.utils", "class_name": "function", "config": "get_file"},
        {"module": "keras.src.ops.numpy", "class_name": "np", "config": {}},
        {"module": "keras.layers", "class_name": "TFSMLayer", "config": {}},
        {"class_name": "TFOpLambda", "config": {"function": "io.read_file"}},
        {"class_name": "StringLookup", "config": {"vocabulary": "words.txt"}},
    ],
)
def test_keras_is_not_given_a_config_that_names_other_code_or_files(entry, tmp_path, monkeypatch):
    small(keras).save(tmp_path / "plain.keras")
    with (
        zipfile.ZipFile(tmp_path / "plain.keras") as plain,
        zipfile.ZipFile(tmp_path / "edited.keras", "w") as edited,
    ):
        config = json.loads(plain.read("config.json"))
        config["config"]["layers"][1]["config"]["kernel_initializer"] = entry
        edited.writestr("config.json", json.dumps(config))
        for name in ("metadata.json", "model.weights.h5"):
            edited.writestr(name, plain.read(name))
    monkeypatch.setattr(keras.models, "load_model", lambda *_, **__: pytest.fail("opened"))
    assert "Keras would" in verify(tmp_path / "edited.keras").warnings[0]


def test_keras_is_not_given_a_file_with_a_link(tmp_path):
    small(tf_keras).save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file["optimizer_weights"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/")
    assert "would follow optimizer_weights" in verify(tmp_path / "model.h5").warnings[0]


def test_a_file_of_theano_is_not_read_by_todays_rules(tmp_path):
    small(tf_keras).save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file.attrs["backend"] = "theano"
    report = verify(tmp_path / "model.h5")
    assert report.reference == IR
    assert "no installed framework reads this model as its writer did" in report.warnings[0]


def network(x, variable):
    rng = np.random.default_rng(0)
    weight = variable(rng.standard_normal((3, 4), np.float32))
    return tf.sigmoid(tf.nn.elu(tf.matmul(x, weight), name="bend") + 0.25, name="y")


class Module(tf.Module):
    def __init__(self):
        self.weight = tf.Variable(np.random.default_rng(0).standard_normal((3, 4), np.float32))

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x")], autograph=False)
    def __call__(self, x):
        return {"y": tf.function(network, autograph=False)(x, lambda _: self.weight)}


def tf_source(form, folder):
    if form == "live":
        return Module(), {}
    if form == "saved_model":
        tf.saved_model.save(module := Module(), folder, signatures=module.__call__)
        return folder, {}
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        frozen = form in ("message", "text")
        variable = tf.constant if frozen else lambda w: v1.Variable(w, use_resource=False)
        network(v1.placeholder(tf.float32, [None, 3], "x"), variable)
        if not frozen:
            session.run(v1.global_variables_initializer())
            bare = graph.as_graph_def().SerializeToString()
            prefix = v1.train.Saver().save(session, str(folder / "model"))
    if form == "message":
        return graph.as_graph_def(), {}
    if form == "checkpoint":
        return prefix, {"outputs": "y"}
    (folder / "graph").write_bytes(str(graph.as_graph_def()).encode() if frozen else bare)
    return folder / "graph", {"outputs": "y", **({} if frozen else {"weights": prefix})}


@pytest.mark.parametrize(
    "form", ["message", "text", "checkpoint", "graph_and_weights", "saved_model", "live"]
)
def test_tensorflow_is_the_reference_and_locates_a_converter(form, tmp_path):
    source, options = tf_source(form, tmp_path)
    report = verify(source, **options)
    assert (report.reference, report.warnings) == (f"TensorFlow {tf.__version__}", ())
    assert verify(source, **options | {"inputs": ["bend"]}).warnings == ()

    irgraph.tf_op("Elu")(lambda op, b, x: b.emit(ops.Relu(x)))
    stage, layer = fault_of(source, **options)
    assert stage == "frontend"
    assert layer.endswith("bend (Elu)")


def test_tensorflow_runs_no_callback_and_touches_no_file(tmp_path):
    calls = []
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 3], "x")
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "written"), "text")]):
            tf.tanh(x, name="after_writing")
        called = tf.compat.v1.py_func(
            lambda a: calls.append(a) or a, [x], tf.float32, False, "call"
        )
        tf.tanh(called, name="after_calling")

    @irgraph.tf_op("PyFuncStateless")
    def as_identity(op, b, x):
        for name in ("token", "Tin", "Tout"):
            op.attribute(name, None)
        return x

    graph_def = graph.as_graph_def()
    for output, op in [("after_writing", "WriteFile"), ("after_calling", "PyFuncStateless")]:
        report = verify(graph_def, outputs=output)
        assert report.reference == IR
        assert f"is a {op}, which TensorFlow must not run" in report.warnings[0]
    assert verify(graph_def, inputs=["call=?,3"], outputs="after_calling").warnings == ()
    assert (calls, list(tmp_path.iterdir())) == ([], [])


def test_a_saver_restores_only_from_the_models_own_checkpoint(tmp_path):
    prefix, options = tf_source("checkpoint", tmp_path)
    meta_graph = tf.compat.v1.MetaGraphDef.FromString((tmp_path / "model.meta").read_bytes())
    restore = next(node for node in meta_graph.graph_def.node if node.op == "RestoreV2")
    restore.input[0] = "save/filename/input"
    (tmp_path / "model.meta").write_bytes(meta_graph.SerializeToString())
    assert "is a RestoreV2, which TensorFlow must not run" in verify(prefix, **options).warnings[0]
