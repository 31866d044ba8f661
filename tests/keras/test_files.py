"""The containers that Keras writes, and what people do to them afterwards."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tf_keras

import irgraph
from irgraph import ops
from irgraph.frontends.keras import KerasFrontend
from tests.support import corpus
from tests.support.keras_models import randomize, samples_of, save
from tests.support.numerics import assert_close

ROOT = Path(__file__).parents[2]


def small_model(k):
    name = "dénse one" if k is keras else "first"
    layers = [k.layers.Dense(150, name=name), k.layers.BatchNormalization()]
    return randomize(k.Sequential([k.Input((200,)), *layers, k.layers.Dense(3, name="dense")]))


@pytest.fixture(scope="module", params=[keras, tf_keras], ids=["keras3", "keras2"])
def model(request):
    return small_model(request.param)


def assert_loads(model, path, **options):
    [(inputs, expected), _] = samples_of(model)
    assert_close(irgraph.evaluate(irgraph.load(path, **options), *inputs), expected)


def unzipped(model, folder):
    with zipfile.ZipFile(save(model, folder / "model.keras")) as archive:
        archive.extractall(folder / "unzipped")
    return folder / "unzipped"


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize("name", ["no extension", "MODÈLE.PB"])
def test_the_name_of_the_file_does_not_matter(model, tmp_path, suffix, name):
    assert_loads(model, save(model, tmp_path / f"model{suffix}").rename(tmp_path / name))


def test_unzipped(model, tmp_path):
    assert_loads(model, unzipped(model, tmp_path))


@pytest.mark.parametrize("base_dir", [".", "unzipped"])
def test_zipped_again_with_compression(model, tmp_path, base_dir):
    folder = unzipped(model, tmp_path)
    root = folder if base_dir == "." else tmp_path
    assert_loads(model, shutil.make_archive(str(tmp_path / "again"), "zip", root, base_dir))


@pytest.mark.parametrize("weights", ["w.weights.h5", "whole.h5", "whole.keras"])
def test_json_with_weights(model, tmp_path, weights):
    (tmp_path / "model.json").write_text(model.to_json())
    (model.save_weights if weights.startswith("w.") else model.save)(str(tmp_path / weights))
    assert_loads(model, tmp_path / "model.json", weights=tmp_path / weights)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: (
            json.dumps(json.loads(text), indent=1).replace("\n", "\r\n").encode("utf-8-sig")
        ),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(text).encode(),
        lambda text: json.dumps(json.loads(text)["config"]).encode(),
    ],
    ids=["bom and crlf", "utf-16", "encoded twice", "bare config"],
)
def test_spellings_of_json(model, tmp_path, encode):
    (tmp_path / "model.txt").write_bytes(encode(model.to_json()))
    assert_loads(model, tmp_path / "model.txt", weights=save(model, tmp_path / "model.h5"))


def test_weights_with_other_layer_names_bind_by_position(tmp_path):
    first, second = (
        randomize(
            tf_keras.Sequential([tf_keras.Input((4,)), *(tf_keras.layers.Dense(4) for _ in "ab")]),
            seed,
        )
        for seed in (0, 1)
    )
    (tmp_path / "model.json").write_text(first.to_json())
    second.save_weights(tmp_path / "weights.h5")
    assert_loads(second, tmp_path / "model.json", weights=tmp_path / "weights.h5")


def test_sharded_weights(tmp_path):
    model = small_model(keras)
    folder = unzipped(model, tmp_path)
    (folder / "model.weights.h5").unlink()
    model.save_weights(folder / "model.weights.json", max_shard_size=121_000 / 2**30)
    assert len(list(folder.glob("*.weights.h5"))) > 1
    assert_loads(model, folder)
    assert_loads(model, folder / "config.json", weights=folder / "model.weights.json")
    assert_loads(model, shutil.make_archive(str(tmp_path / "sharded"), "zip", folder))


@pytest.mark.parametrize("prefix", ["layers\\", "_layer_checkpoint_dependencies/"])
def test_groups_of_windows_and_of_keras_2_13(tmp_path, prefix):
    model = small_model(tf_keras)
    folder = unzipped(model, tmp_path)
    with h5py.File(folder / "model.weights.h5", "r+") as file:
        for key in list(file["layers"]):
            file.move(f"layers/{key}", prefix + key)
        del file["layers"]
    assert_loads(model, folder)


def test_compressed_and_big_endian_arrays_and_long_lists_of_names(tmp_path):
    model = small_model(tf_keras)
    with h5py.File(save(model, tmp_path / "model.h5"), "r+") as file:
        group = file["model_weights/dense"]
        kernel, bias = group.attrs["weight_names"]
        group.create_dataset(kernel, data=group.pop(kernel)[()], compression="gzip", shuffle=True)
        group.create_dataset(bias, data=group.pop(bias)[()].astype(">f4"))
        del group.attrs["weight_names"]
        group.attrs["weight_names0"], group.attrs["weight_names1"] = [kernel], [bias]
    assert_loads(model, tmp_path / "model.h5")


def test_training_state_is_ignored(tmp_path):
    model = small_model(keras)
    model.compile("adam", loss=lambda truth, guess: keras.ops.mean(guess - truth), metrics=["mae"])
    model.optimizer.build(model.trainable_variables)
    assert_loads(model, save(model, tmp_path / "model.keras"))


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_weights_are_views_of_the_file(model, tmp_path, suffix):
    graph = irgraph.load(save(model, tmp_path / f"model{suffix}"))
    array = ops.constant_array(next(n.op for n in graph if isinstance(n.op, ops.Dense)).weight)
    while isinstance(array, np.ndarray):
        array = array.base
    assert type(array.obj).__name__ == "mmap"


def test_files_open_without_keras(model, tmp_path):
    script = (
        "import sys, irgraph; irgraph.load(sys.argv[1]);"
        "assert not {'keras', 'tf_keras', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, save(model, tmp_path / "m.keras")], check=True)


def test_stored_weights(tmp_path):
    model = small_model(tf_keras)
    model.save_weights(tmp_path / "listed.h5")
    model.save_weights(tmp_path / "tree.weights.h5")
    listed, tree = (
        KerasFrontend().stored_weights(tmp_path / n) for n in ("listed.h5", "tree.weights.h5")
    )
    assert list(listed) == [weight.name for weight in model.weights]
    np.testing.assert_array_equal(listed["dense/bias:0"].load(), model.weights[-1])
    np.testing.assert_array_equal(tree["layers/dense_1/vars/1"].load(), model.weights[-1])


def test_inspect(model, tmp_path):
    info = irgraph.inspect(save(model, tmp_path / "model.h5"))
    assert info.written_by.startswith("Keras 3." if isinstance(model, keras.Model) else "Keras 2.")
    assert info.parameter_count == model.count_params()
    assert (list(info.inputs.values()), info.outputs) == (
        ["f32[batch,200]"],
        {"dense": "f32[batch,C:3]"},
    )
    (tmp_path / "model.json").write_text(model.to_json())
    bare = irgraph.inspect(tmp_path / "model.json")
    assert (bare.inputs, bare.parameter_count, bare.unsupported) == (info.inputs, None, ())


@pytest.mark.parametrize("name", corpus.cases("keras"))
def test_published_models_lift(name):
    case = corpus.load_case(name)
    assert_close(
        irgraph.evaluate(irgraph.load(case.model, **case.options), *case.inputs), case.expected
    )


def test_a_live_model_on_another_backend():
    script = """
import keras, numpy as np, irgraph
from tests.support.keras_models import randomize
from tests.support.numerics import assert_close
layers = keras.layers
x = keras.Input((7, 6, 2))
y = layers.BatchNormalization()(layers.Conv2DTranspose(3, (3, 2), 2, "same")(x))
y = layers.AveragePooling2D(2)(layers.UpSampling2D(3, interpolation="bicubic")(y))
model = randomize(keras.Model(x, layers.Dense(2)(y)))
data = np.random.default_rng(0).normal(size=(2, 7, 6, 2)).astype("float32")
assert_close(irgraph.evaluate(irgraph.load(model), data), [model.predict(data, verbose=0)])
"""
    environment = os.environ | {"KERAS_BACKEND": "torch"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment, cwd=ROOT)
