"""Wrong, damaged and hostile files give an IRGraphError that says what to do."""

import json
import os
import random
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tf_keras

import irgraph
from irgraph import ops
from tests.keras.old_files import entry, sequential, starting, write
from tests.support.damage import may_be_refused
from tests.support.keras_models import save


def branching_model(k, units=3):
    x = k.Input((6, 5, 2))
    inner = k.Sequential([k.layers.Conv2D(2, 3, padding="same"), k.layers.BatchNormalization()])
    y = k.layers.MaxPooling2D()(k.layers.ZeroPadding2D()(k.layers.Add()([inner(x), x])))
    return k.Model(x, k.layers.Dense(units, activation="relu", name="head")(k.layers.Flatten()(y)))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for name, k in (("new", keras), ("old", tf_keras)):
        model = branching_model(k)
        save(model, folder / f"{name}.keras")
        save(model, folder / f"{name}.h5")
        (folder / f"{name}.json").write_text(model.to_json())
        model.save_weights(str(folder / f"{name}.weights.h5"))
    return folder


def refused(path, message, **options):
    with pytest.raises(irgraph.ModelError, match=message) as caught:
        irgraph.load(path, **options)
    assert str(path) in str(caught.value) or str(options["weights"]) in str(caught.value)


def test_one_half_without_the_other(files):
    refused(files / "new.weights.h5", "weights but no architecture")
    refused(files / "new.json", "no weights.*--weights")
    refused(files / "new.json", "no weights", weights=files / "old.json")
    refused(files / "new.json", "does not exist", weights=files / "absent.h5")


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize(
    "other",
    [
        lambda: branching_model(keras, units=4),
        lambda: keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)]),
    ],
    ids=["another shape", "other layers"],
)
def test_weights_of_another_model(files, tmp_path, other, suffix):
    refused(
        files / "new.json", "weights do not fit", weights=save(other(), tmp_path / f"w{suffix}")
    )


@pytest.mark.parametrize("name", ["new.keras", "old.h5", "new.json"])
def test_truncated(files, tmp_path, name):
    data = (files / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 2 // 3])
    refused(tmp_path / name, "truncated or damaged")


def test_a_flipped_bit_in_an_archive(files, tmp_path):
    data = bytearray((files / "new.keras").read_bytes())
    data[-2000] ^= 1
    (tmp_path / "m.keras").write_bytes(data)
    refused(tmp_path / "m.keras", "checksum")


def test_a_heap_on_which_the_hdf5_library_would_hang(files, tmp_path):
    data = bytearray((files / "old.h5").read_bytes())
    first_entry = data.index(b"GCOL") + 16
    data[first_entry : first_entry + 16] = bytes(16)
    (tmp_path / "m.h5").write_bytes(data)
    refused(tmp_path / "m.h5", "damaged")


def test_hdf5_of_something_else(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["images"] = np.zeros(3)
    refused(tmp_path / "data.h5", "neither a Keras model nor Keras weights")


def link_out(group, name, other):
    group[name] = h5py.ExternalLink(str(other), "secret")


def store_outside(group, name, other):
    group.create_dataset(name, (3, 2), "f4", external=[(str(other), 0, 24)])


def map_virtually(group, name, other):
    layout = h5py.VirtualLayout((3, 2), "f4")
    layout[:] = h5py.VirtualSource(str(other), "secret", (3, 2))
    group.create_virtual_dataset(name, layout)


def never_write(group, name, other):
    group.create_dataset(name, (1 << 20, 1 << 20), "f4")


def inflate(group, name, other):
    group.create_dataset(name, (1 << 20, 1 << 20), "f4", chunks=(8, 8), compression="gzip")[
        0, 0
    ] = 1


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (link_out, "link to elsewhere"),
        (store_outside, "another file"),
        (map_virtually, "another file"),
        (never_write, "never written"),
        (inflate, "times its own size"),
    ],
)
def test_arrays_that_are_not_in_the_file(tmp_path, plant, message):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["secret"] = np.ones((3, 2), "f4")
    dense = starting(entry("Dense", "d", [np.ones((3, 2))], output_dim=2, bias=False), [3])
    with h5py.File(write(tmp_path / "m.h5", sequential(dense)), "r+") as file:
        del file["model_weights/d/d_0:0"]
        plant(file["model_weights/d"], "d_0:0", tmp_path / "other.h5")
    refused(tmp_path / "m.h5", message)


def test_groups_without_end(files, tmp_path):
    with h5py.File(tmp_path / "circle.h5", "w") as file:
        file["a/b"] = file.create_group("a")
    refused(files / "new.json", "neither", weights=tmp_path / "circle.h5")
    with h5py.File(tmp_path / "deep.h5", "w") as file:
        file.create_group("a/" * 300)
    refused(files / "new.json", "deeper", weights=tmp_path / "deep.h5")


def test_paths_that_lead_elsewhere(files, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "config.json").write_text((files / "new.json").read_text())
    for shard in ("../w.h5", str(files / "new.weights.h5")):
        (folder / "model.weights.json").write_text(json.dumps({"weight_map": {"/vars": shard}}))
        refused(folder, "leads out of the model")
    (folder / "model.weights.h5").symlink_to(files / "new.weights.h5")
    refused(folder, "leads out of the model")
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        archive.writestr("../config.json", "{}")
    refused(tmp_path / "m.keras", "leads out of the model")


def test_a_zip_bomb(files, tmp_path):
    with zipfile.ZipFile(tmp_path / "m.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(files / "new.json", "config.json")
        archive.writestr("model.weights.h5", bytes(100 << 20))
    refused(tmp_path / "m.keras", "unpacks to more than")


def functional(name, layers, calls, output):
    entries = [starting(entry("InputLayer", "x"), [3], "dtype") | {"inbound_nodes": []}]
    entries += [
        layer | {"inbound_nodes": nodes} for layer, nodes in zip(layers, calls, strict=True)
    ]
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [output]}
    return {"class_name": "Model", "config": {"name": name, "layers": entries, **ends}}


def test_a_layer_that_feeds_itself(tmp_path):
    model = functional("m", [entry("ReLU", "a")], [[[["a", 0, 0, {}]]]], ["a", 0, 0])
    refused(write(tmp_path / "m.h5", model), "its own output")


def test_limits_on_nesting(tmp_path):
    (tmp_path / "deep.json").write_text('{"class_name": ' + "[" * 100_000)
    refused(tmp_path / "deep.json", "nested deeper")
    model = entry("ReLU", "m")
    for depth in range(1, 34):
        model = functional("m", [model], [[[["x", 0, 0, {}]], [["m", 0, 0, {}]]]], ["m", 1, 0])
        if depth == 20:
            refused(write(tmp_path / "doubling.h5", model), "more layers than the limit")
    refused(write(tmp_path / "deep.h5", model), "nested deeper")


def test_a_long_model_needs_no_recursion(tmp_path):
    first, *others = (entry("ReLU", f"relu{index}") for index in range(2000))
    path = write(tmp_path / "m.h5", sequential(starting(first, [3], "dtype"), *others))
    assert irgraph.load(path).count_ops() == {"relu": 2000}


def load_or_refuse(path, **options):
    """Whether the file loads. A crash fails the test."""
    with may_be_refused():
        for node in irgraph.load(path, **options):
            if isinstance(node.op, ops.Constant):
                node.op.data.load()
        return True
    return False


ROUNDS = int(os.environ.get("IRGRAPH_FUZZ_ROUNDS", 150))
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2,
    10**12,
    0.5,
    1e400,
    "",
    "x",
    [],
    [0],
    [[1, 2], "a"],
    {},
    {"config": 1},
]


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        if not str(key).endswith(("initializer", "regularizer", "constraint")):
            yield tree, key
            if isinstance(tree[key], dict | list):
                yield from places(tree[key])


@pytest.mark.parametrize("name", ["new", "old"])
@pytest.mark.parametrize("weights", [".h5", ".weights.h5"])
def test_mutated_architectures(files, tmp_path, name, weights):
    rng, outcomes = random.Random(weights), set()
    for _ in range(ROUNDS):
        document = json.loads((files / f"{name}.json").read_text())
        holder, key = rng.choice(list(places(document)))
        if rng.random() < 0.15:
            del holder[key]
        else:
            holder[key] = rng.choice(ODD_VALUES)
        (tmp_path / "m.json").write_text(json.dumps(document))
        outcomes.add(load_or_refuse(tmp_path / "m.json", weights=files / f"{name}{weights}"))
    assert outcomes == {True, False}


@pytest.mark.parametrize("name", ["new.keras", "new.weights.h5", "old.h5"])
def test_mutated_bytes(files, tmp_path, name):
    rng, outcomes, original = random.Random(name), set(), (files / name).read_bytes()
    # Most of an HDF5 file is unused zeros, and most of an archive is under a checksum.
    used = [
        i
        for i, byte in enumerate(original)
        if byte and (name != "new.keras" or not 200 < i < len(original) - 300)
    ]
    for index in range(ROUNDS):
        data = bytearray(original)
        for position in rng.sample(used, 2):
            data[position] = rng.choice([0, 1, 255, rng.randrange(256)])
        path = tmp_path / f"{index}"
        path.write_bytes(data)
        is_weights = name.endswith(".weights.h5")
        outcomes.add(
            load_or_refuse(files / "new.json", weights=path) if is_weights else load_or_refuse(path)
        )
    assert outcomes == {True, False}
