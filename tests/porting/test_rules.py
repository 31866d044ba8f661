"""Checkpoints with no graph: orders from names, rules files, and the files on either side."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import tensorflow as tf
import torch

import irgraph
from irgraph.cli import main
from irgraph.porting import PortError
from irgraph.porting.weights.like import read_shapes

FIXTURE = Path(__file__).parents[1] / "fixtures" / "version1.toml"
SMALL = {"conv/kernel": (3, 2, 3, 4), "conv/bias": (4,), "fc/kernel": (4, 5), "fc/bias": (5,)}


def checkpoint(folder, shapes):
    random = np.random.default_rng(0)
    stored = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    tf.raw_ops.SaveV2(
        prefix=str(folder / "run"),
        tensor_names=list(stored),
        shape_and_slices=[""] * len(stored),
        tensors=list(stored.values()),
    )
    return folder / "run.index", stored


@pytest.fixture
def small(tmp_path):
    return checkpoint(tmp_path, SMALL)[0]


def rules_file(folder, text):
    (folder / "rules.toml").write_text(f"version = 1\n{text}")
    return folder / "rules.toml"


def shapes_of(table):
    return {name: tensor.shape for name, tensor in table.tensors.items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_always_opens(tmp_path, encoding):
    shapes = SMALL | {"fc/kernel": (24, 5), "table": (6, 2), "auxiliary/w": (2, 2, 2)}
    shapes |= {"conv/kernel/ExponentialMovingAverage": (3, 2, 3, 4), "fc/bias/Adam": (5,)}
    source, stored = checkpoint(tmp_path, shapes | {"global_step": ()})
    (tmp_path / "r").write_text(FIXTURE.read_text(), encoding, newline="\r\n")
    table = irgraph.export_weights(source, rules=tmp_path / "r")
    kernel = stored["conv/kernel/ExponentialMovingAverage"]
    rows = stored["fc/kernel"].reshape(2, 3, 4, 5).transpose(3, 2, 0, 1).reshape(5, 24)
    np.testing.assert_equal(
        {name: tensor.load() for name, tensor in table.tensors.items()},
        {
            "features.0.weight": kernel.transpose(3, 2, 0, 1)[:, ::-1],
            "features.0.bias": stored["conv/bias"],
            "head.fc.weight": rows[1:],
            "head.fc.bias": stored["fc/bias"][1:],
            "table": stored["table"],
        },
    )
    assert set(table.skipped) == {"auxiliary/w", "conv/kernel", "fc/bias/Adam", "global_step"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("skips = []", "there is no key skips"),
        ("skip = 'conv'", "skip must be a list"),
        ("skip = [1]", "skip rule 1: a pattern must be a string"),
        ("skip = ['(']", "not a regular expression"),
        ("skip = ['conv2']", "the skip rule 'conv2' matches nothing; the nearest names are conv/"),
        ("skip = ['']", "no weights to write"),
        ("skip = [", "not valid TOML"),
        pytest.param("skip = " + "[" * 5000, "not a rules file|not valid TOML", id="deep"),
        ("moving_averages = 1", "must be true or false"),
        ("moving_averages = true", "holds none"),
        ("rename = [{ match = 'fc' }]", "the key to is missing"),
        ("rename = [{ match = 'fc', to = 'x', too = 1 }]", "there is no key too"),
        ("rename = [{ match = 'fc', to = '\\1' }]", "no replacement for this pattern"),
        ("rename = [{ match = 'kernel', to = 'x' }]", "rename rule 'kernel' matches nothing"),
        ("rename = [{ match = 'fc', to = 'conv' }]", "conv/bias and fc/bias would both be conv.b"),
        ("rename = [{ match = 'fc/bias', to = '' }]", "no file can hold"),
        ("order = [{ match = 'fc/k', axes = 'IO' }]", "an order looks like"),
        ("order = [{ match = 'fc/k', axes = 'IO -> OO' }]", "the same letters"),
        ("order = [{ match = 'fc/', axes = 'IO -> OI' }]", r"fc/bias: .* the shape \[5\]"),
        ("order = [{ match = 'fc/k', axes = '(HC)O -> O(CH)' }]", "sizes must give"),
        ("order = [{ match = 'fc/k', axes = '(HC)O -> OCH', sizes = { H = 3 } }]", "does not fit"),
        ("order = [{ match = 'fc/k', axes = 'IO -> OI', sizes = { I = 0 } }]", "positive"),
        ("order = [{ match = 'x', axes = 'keep' }]", "matches nothing"),
        ("order = [{ match = 'fc', axes = 'keep' }, { match = 'c', axes = 'keep' }]", "already"),
        ("select = [{ match = 'fc', channels = '::0' }]", "channels is a slice"),
        ("select = [{ match = 'fc', channels = [5] }]", "not among the 5"),
        ("select = [{ match = 'fc', channels = '7:' }]", "not among the 5"),
        ("select = [{ match = 'fc', channels = '1:', axis = 1 }]", "has no axis 1"),
    ],
)
def test_wrong_rules_write_nothing(tmp_path, small, text, message):
    (output := tmp_path / "w.npz").write_text("earlier")
    with pytest.raises(PortError, match=message):
        irgraph.export_weights(small, output, rules=rules_file(tmp_path, text))
    assert output.read_text() == "earlier"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "cannot be read"),
        (b"", "starts with `version = 1`"),
        (b"version = 2\nnovelty = 1", "has version 2.*upgrade irgraph"),
        (b"version = true", "whole number"),
        (b"\x89HDF\xff", "not a rules file"),
    ],
)
def test_wrong_rules_files(tmp_path, small, data, message):
    if data is not None:
        (tmp_path / "r.toml").write_bytes(data)
    with pytest.raises(PortError, match=rf"r\.toml.*{message}"):
        irgraph.export_weights(small, rules=tmp_path / "r.toml")


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"Variable_1": (3, 3, 2, 4)}, "Variable_1 .* does not tell"),
        ({"conv/kernel": (3, 3, 8, 1)}, "may not be a depthwise"),
        ({"query/kernel": (8, 2, 4)}, "attention"),
        ({"rnn/basic_lstm_cell/kernel": (7, 16)}, "recurrent cell"),
        ({"g/kernel": (5, 6), "g/recurrent_kernel": (2, 6), "g/bias": (6,)}, "reset_after"),
        (SMALL | {"fc/kernel": (24, 5)}, "fc/kernel .* may follow a Flatten"),
        (SMALL | {"fc/kernel": (24, 5), "back/kernel": (5, 24)}, "fc/kernel .* may follow"),
    ],
)
def test_ambiguous_names(tmp_path, shapes, message):
    with pytest.raises(PortError, match=message):
        irgraph.export_weights(checkpoint(tmp_path, shapes)[0])


def test_slim_and_object_names(tmp_path):
    shapes = {"s/depthwise_weights": (3, 2, 4, 2), "s/pointwise_weights": (1, 1, 8, 5)}
    shapes |= {f"s/BatchNorm/{leaf}": (5,) for leaf in ("beta", "moving_mean", "moving_variance")}
    shapes |= {"fc/_kernel/.ATTRIBUTES/VARIABLE_VALUE": (5, 3), "optimizer/_variables/2": (5, 3)}
    table = irgraph.export_weights(checkpoint(tmp_path, shapes)[0], to="chainer")
    assert shapes_of(table) == {
        "s/depthwise/W": (8, 1, 3, 2),
        "s/pointwise/W": (5, 8, 1, 1),
        **{f"s/BatchNorm/{leaf}": (5,) for leaf in ("gamma", "beta", "avg_mean", "avg_var")},
        "s/BatchNorm/N": (),
        "fc/W": (3, 5),
    }
    assert table.tensors["s/BatchNorm/gamma"].load().tolist() == [1] * 5


LOADERS = {
    "w.safetensors": safetensors.torch.load_file,
    "w.PTH": lambda path: torch.load(path, weights_only=True),
    "w.npz": lambda path: dict(np.load(path, allow_pickle=False)),
}


@pytest.mark.parametrize("name", LOADERS)
def test_formats(tmp_path, name):
    statistics = {"é n/moving_mean": (4,), "é n/moving_variance": (4,)}
    source, _ = checkpoint(tmp_path, SMALL | statistics)
    path = tmp_path / name
    table = irgraph.export_weights(source, path)
    loaded = {key: np.asarray(value) for key, value in LOADERS[name](path).items()}
    assert loaded.keys() == table.tensors.keys() >= {"é n.num_batches_tracked"}
    for key, tensor in table.tensors.items():
        np.testing.assert_array_equal(loaded[key], tensor.load(), strict=True)
    irgraph.export_weights(source, tmp_path / f"again-{name}", like=path)
    assert (tmp_path / f"again-{name}").read_bytes() == path.read_bytes()


def test_no_framework_is_imported(tmp_path, small):
    script = (
        "import sys, irgraph; irgraph.export_weights(*sys.argv[1:]);"
        "irgraph.export_weights(sys.argv[1], like=sys.argv[2]);"
        "assert not {'torch', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, small, tmp_path / "w.pth"], check=True)


def target(outputs=5):
    layers = {"conv": torch.nn.Conv2d(3, 4, (3, 2)), "fc": torch.nn.Linear(4, outputs)}
    return torch.nn.ModuleDict(layers)


SAVERS = {
    "zip": lambda module, path: torch.save(module.state_dict(), path),
    "legacy": lambda module, path: torch.save(
        module.state_dict(), path, _use_new_zipfile_serialization=False
    ),
    "nested": lambda module, path: torch.save(
        {"epoch": [1.5], "state_dict": module.state_dict(keep_vars=True)}, path, pickle_protocol=4
    ),
    "safetensors": lambda module, path: safetensors.torch.save_file(module.state_dict(), path),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_like(tmp_path, small, saver):
    like = tmp_path / "like"
    SAVERS[saver](target(), like)
    assert shapes_of(irgraph.export_weights(small, like=like)) == read_shapes(like)
    SAVERS[saver](target(outputs=6), like)
    rules = rules_file(tmp_path, "rename = [{ match = 'conv/b', to = 'c/b' }]")
    with pytest.raises(PortError) as failure:
        irgraph.export_weights(small, tmp_path / "w.pth", rules=rules, like=like)
    for line in (
        "fc.bias is [5], but should be [6]",
        "conv.bias [4] is missing",
        "c.bias [4] is not",
    ):
        assert line in str(failure.value)
    assert not (tmp_path / "w.pth").exists()


def test_like_is_never_unpickled(tmp_path, small):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save(target().state_dict() | {"extra": Marker()}, tmp_path / "like.pth")
    irgraph.export_weights(small, like=tmp_path / "like.pth")
    (tmp_path / "like.pth").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(PortError, match="damaged, or is not"):
        irgraph.export_weights(small, like=tmp_path / "like.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.parametrize("saver", [*SAVERS, "npz"])
def test_mutated_like_files(tmp_path, small, saver):
    path = tmp_path / "like.npz"
    irgraph.export_weights(small, path) if saver == "npz" else SAVERS[saver](target(), path)
    original, random, refused = np.fromfile(path, np.uint8), np.random.default_rng(0), 0
    for trial in range(300):
        data = original[: random.integers(1, len(original))] if trial % 5 == 0 else original
        data = data.copy()
        data[random.integers(0, len(data), 2)] = random.integers(0, 256, 2)
        data.tofile(path)
        try:
            read_shapes(path)
        except PortError:
            refused += 1
    assert refused


def run(capsys, *words):
    with pytest.raises(SystemExit) as stop:
        main(["weights", *map(str, words)])
    return stop.value.code, "".join(capsys.readouterr())


def test_command_line(tmp_path, small, capsys):
    output = tmp_path / "w.pth"
    status, text = run(capsys, small, "--dry-run", "-o", output)
    assert (status, output.exists()) == (0, False)
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert lines[:2] == [
        "source target order shape",
        "conv/kernel conv.weight HWIO -> OIHW [4, 3, 3, 2]",
    ]
    assert "The orders come from the names" in lines[-1]
    assert "4 tensors" in run(capsys, small, "-o", output)[1]
    for wrong in (
        [],
        ["-o", tmp_path / "w.bin"],
        ["--dry-run", "--to", "jax"],
        ["-o", output, "--like", output],
    ):
        assert run(capsys, small, *wrong)[0] == 2
    assert run(capsys, tmp_path / "absent", "--dry-run")[0] == 1


def test_the_source_is_never_overwritten(tmp_path):
    from tests.support.matconvnet import write_mat

    layers = [{"type": "conv", "name": "c", "weights": [np.ones((2, 2, 3, 4), np.float32)]}]
    source = write_mat(tmp_path / "net.mat", {"layers": layers}).rename(tmp_path / "net.npz")
    with pytest.raises(irgraph.OutputError, match="is the source model"):
        irgraph.export_weights(source, source)
