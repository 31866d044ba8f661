"""Refusals, and the converters that users write."""

import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tf_keras

import irgraph
from irgraph.frontends.keras.convert import converters
from tests.support.keras_models import check_model, save
from tests.support.numerics import assert_close


@pytest.fixture(autouse=True)
def no_converter_outlives_its_test(monkeypatch):
    monkeypatch.setattr(converters, "_supplied", {})


def custom_class(k):
    class Gain(k.layers.Layer):
        def __init__(self, offset=0.5, **options):
            super().__init__(**options)
            self.offset = offset

        def build(self, shape):
            self.gain = self.add_weight(name="gain", shape=[shape[-1]])

        def call(self, x):
            return x * self.gain + self.offset

        def get_config(self):
            return super().get_config() | {"offset": self.offset}

    return Gain


def gained_model(k):
    layers = [k.layers.BatchNormalization(), custom_class(k)(name="gain"), k.layers.Dense(2)]
    return k.Sequential([k.Input((3,)), k.Sequential(layers, name="inner")])


def gain(layer, x):
    return layer.b.add(layer.b.mul(x, layer.weight("gain")), layer.config["offset"])


def edited(model, path, edit):
    """The model as an unzipped archive, after `edit` has changed its list of layers."""
    with zipfile.ZipFile(save(model, path.with_suffix(".keras"))) as archive:
        archive.extractall(path)
    document = json.loads((path / "config.json").read_text())
    edit(document["config"]["layers"])
    (path / "config.json").write_text(json.dumps(document))
    return path


@pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "keras2"])
@pytest.mark.parametrize("name", ["Gain", "gain", "inner/gain"])
def test_a_converter_by_class_or_by_name(k, name):
    irgraph.keras_layer(name)(gain)
    check_model(gained_model(k))


def test_a_converter_for_a_subclassed_model_in_a_file(tmp_path):
    class Doubler(keras.Model):
        def call(self, x):
            return 2 * x

    model, x = Doubler(name="doubler"), np.ones((2, 3), np.float32)
    model(x)
    irgraph.keras_layer("Doubler")(lambda layer, x: layer.b.mul(x, 2))
    graph = irgraph.load(save(model, tmp_path / "m.keras"))
    assert graph.inputs[0].shape == (irgraph.symbol("batch"), 3)
    assert_close(irgraph.evaluate(graph, x), [2 * x])


def test_the_converter_in_the_manual():
    class GatedScale(keras.layers.Layer):
        def __init__(self, sharpness, init_value, **options):
            super().__init__(**options)
            self.sharpness = sharpness

        def build(self, shape):
            self.gamma = self.add_weight(shape=[shape[-1]])

        def call(self, x):
            return x * self.gamma * keras.ops.sigmoid(x * self.sharpness)

    manual = (Path(__file__).parents[2] / "docs" / "keras.md").read_text()
    exec(manual.partition("```python")[2].partition("```")[0], {"__name__": "manual"})
    layer = GatedScale(sharpness=3.0, init_value=1.0)
    check_model(keras.Sequential([keras.Input((3,)), layer]), files=[".keras"])


def test_the_manuals_converter_for_a_lambda(tmp_path):
    def double(x):
        return 2 * x

    stack = [keras.Input((3,)), keras.layers.Lambda(double, name="double")]
    keras.Sequential(stack).save(tmp_path / "model.keras")
    manual = (Path(__file__).parents[2] / "docs" / "keras-lambda.md").read_text()
    exec(manual.partition("```python")[2].partition("```")[0], {"__name__": "manual"})
    x = np.arange(6, dtype="float32").reshape(2, 3)
    assert irgraph.compile(tmp_path / "model.keras", "onnx").run(x)[0].tolist() == (2 * x).tolist()


def test_a_converter_for_an_activation():
    def doubled(x):
        return 2 * x

    irgraph.keras_layer("doubled")(lambda layer, x: layer.b.mul(x, 2))
    check_model(keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, activation=doubled)]))


def test_a_converter_in_a_plugin_file(tmp_path):
    (tmp_path / "plugin.py").write_text(
        "import irgraph\n"
        "@irgraph.keras_layer('Gain', ignore=['offset'])\n"
        "def gain(layer, x):\n"
        "    return layer.b.mul(x, layer.weight('gain'))\n"
    )
    graph = irgraph.load(
        save(gained_model(keras), tmp_path / "m.h5"), plugins=tmp_path / "plugin.py"
    )
    assert graph.count_ops()["mul"] == 1


@pytest.mark.parametrize(
    ("converter", "message"),
    [
        (lambda layer, x: layer.b.mul(x, layer.weight("gain")), "config key offset"),
        (lambda layer, x: layer.b.add(x, layer.config["offset"]), "1 are stored for Gain"),
        (lambda layer, x: None, "must return values"),
        (lambda layer: None, "does not take this call"),
    ],
)
def test_a_converter_that_leaves_something_out(converter, message):
    irgraph.keras_layer("Gain")(converter)
    with pytest.raises(irgraph.IRGraphError, match=f"inner/gain.*{message}"):
        irgraph.load(gained_model(keras))


def test_one_error_names_every_unsupported_layer(tmp_path):
    layers = [
        gained_model(keras),
        keras.layers.Dense(2, name="fine"),
        keras.layers.Hashing(4, name="hash"),
    ]
    layers[0].name = "outer"
    path = save(keras.Sequential([keras.Input((3,)), *layers]), tmp_path / "m.keras")
    with pytest.raises(irgraph.UnsupportedError, match=r'@irgraph.keras_layer\("Gain"\)') as caught:
        irgraph.load(path)
    names = [refusal.layer for refusal in caught.value.refusals]
    assert names == ["outer/inner/gain (Gain)", "hash (Hashing)"]
    assert irgraph.inspect(path).unsupported == caught.value.refusals


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weight_scaling": 2}, "config key weight_scaling"),
        ({"padding": "reflect"}, "padding='reflect'"),
        ({"activation": "wobble"}, "activation wobble"),
    ],
)
def test_unknown_keys_and_values(tmp_path, changes, message):
    model = keras.Sequential([keras.Input((4, 3)), keras.layers.Conv1D(2, 2, name="conv")])
    with pytest.raises(irgraph.UnsupportedError, match=f"conv .*{message}"):
        irgraph.load(
            edited(model, tmp_path / "m", lambda layers: layers[1]["config"].update(changes))
        )


def test_a_users_class_is_not_taken_for_keras_own(tmp_path):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    with pytest.raises(irgraph.UnsupportedError, match="no converter for Dense"):
        irgraph.load(edited(model, tmp_path / "m", lambda layers: layers[1].update(module="mine")))
