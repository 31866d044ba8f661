"""The user's files survive, damage is noticed, and names stay text."""

import json

import keras
import numpy as np
import pytest

import irgraph
from tests.support.numerics import assert_close

GRAPH = "graph(%x: f32[n,8]) { %w: f32[8,8] = constant(random) %y = dense(%x, %w) return %y }"


def test_only_our_own_model_py_is_replaced(tmp_path):
    result = irgraph.compile(irgraph.parse(GRAPH), "pytorch")
    result.save(tmp_path)
    result.save(tmp_path)
    (tmp_path / "model.py").write_text("import torch")
    with pytest.raises(irgraph.OutputError, match="was not written by irgraph"):
        result.save(tmp_path)
    assert (tmp_path / "model.py").read_text() == "import torch"


@pytest.mark.parametrize(
    "edit", [lambda code: code.replace("Model", "Mine"), lambda code: f"{code}print(load())\n"]
)
def test_an_edited_model_py_is_kept(tmp_path, edit):
    result, file = irgraph.compile(irgraph.parse(GRAPH), "pytorch"), tmp_path / "model.py"
    for unedited in (result.code.replace("\n", "\r\n"), result.code.rpartition("\n\n#")[0]):
        file.write_bytes(unedited.encode())
        result.save(tmp_path)
    file.write_text(edit(result.code))
    with pytest.raises(irgraph.OutputError, match="has been edited"):
        result.save(tmp_path)
    assert file.read_text() == edit(result.code)


def test_a_changed_bit_in_the_weights_of_an_ir_file(tmp_path):
    irgraph.save_ir(irgraph.parse(GRAPH), tmp_path / "m.ir")
    data = (sidecar := tmp_path / "m.ir.safetensors").read_bytes()
    sidecar.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    with pytest.raises(irgraph.ModelError, match="its checksum fails"):
        irgraph.load(tmp_path / "m.ir")


@pytest.fixture
def sharded(tmp_path):
    model = keras.Sequential([keras.Input([40]), keras.layers.Dense(40), keras.layers.Dense(40)])
    (tmp_path / "m.json").write_text(model.to_json())
    model.save_weights(tmp_path / "m.weights.json", max_shard_size=8e-6)
    return model


def test_shards_that_are_links_into_a_cache(tmp_path, sharded):
    (tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshot").mkdir()
    for number, path in enumerate(list(tmp_path.glob("*.weights.*"))):
        (snapshot / path.name).symlink_to(path.rename(tmp_path / "blobs" / str(number)))
    result = irgraph.compile(tmp_path / "m.json", "onnx", weights=snapshot / "m.weights.json")
    x = np.ones((2, 40), "f")
    assert_close(result.run(x), [np.asarray(sharded(x))])
    assert result.verify().reference.startswith("Keras")


def test_control_characters_from_python(tmp_path):
    name = "a\x1b[2J"
    resizing = keras.layers.Resizing(3, 4, "bicubic", name=name)
    keras.Sequential([keras.Input([2, 3, 1], name=f"{name}x"), resizing]).save(tmp_path / "m.keras")
    with pytest.warns(UserWarning, match="its backend") as warned:
        result = irgraph.compile(tmp_path / "m.keras", "onnx")
    with pytest.raises(irgraph.RunError) as caught:
        result.run(np.ones(2))
    for text in map(str, [warned[0].message, caught.value, result, result.verify()]):
        assert "a\\x1b[2J" in text
        assert "\x1b" not in text


def test_control_characters_and_malformed_entries(cli, tmp_path, sharded):
    document = json.loads((path := tmp_path / "m.json").read_text())
    entry = document["config"]["layers"][2]
    entry["config"]["name"] = "a\x1b]0;title\x07\x9b"
    flags = path, "--weights", tmp_path / "m.weights.json"
    path.write_text(json.dumps(document))
    for words in (["inspect"], ["weights", "--dry-run"], ["compile", "-o", tmp_path / "out"]):
        assert "a\\x1b]0;title\\x07\\x9b" in cli(*words, *flags)[1]
    del entry["class_name"]
    path.write_text(json.dumps(document))
    assert "\\x9b is malformed: 'class_name' is missing" in cli("inspect", *flags)[2]
