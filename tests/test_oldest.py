"""Each required package, used as irgraph uses it. `make oldest` runs this on their lower bounds."""

import configparser
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import irgraph
from irgraph.cli import progress
from irgraph.frontends.tensorflow.files.leveldb import masked_checksum

ROOT = Path(__file__).parents[1]
MODEL = ROOT / "examples" / "demo" / "shapes.keras"
GRAPH = """node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "Relu" input: "x" }"""


def test_every_requirement_has_a_lower_bound():
    (config := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    assert all(">=" in line for line in config["options"]["install_requires"].strip().split("\n"))


@pytest.mark.parametrize("command", ["compile", "dump-ir", "verify", "inspect", "weights"])
def test_help(cli, command):
    status, text, _ = cli(command, "--help")
    assert (status, "Usage" in text) == (0, True)


def test_a_keras_file_to_each_target(cli, tmp_path):
    for target in ("caffe2", "onnx", "pytorch"):
        assert cli("compile", MODEL, "-t", target, "-o", tmp_path / target)[0] == 0
    assert cli("compile", MODEL, "--no-such-flag")[0] == 2
    onnx.checker.check_model(onnx.load(tmp_path / "onnx"), full_check=True)
    assert safetensors.numpy.load_file(next((tmp_path / "pytorch").glob("*.safetensors")))
    assert irgraph.compile(MODEL, "caffe2").predict_net.op
    irgraph.save_ir(irgraph.load(MODEL), tmp_path / "m.ir")
    assert cli("verify", tmp_path / "m.ir", "-t", "onnx")[0] == 0


def test_a_tensorflow_file(tmp_path):
    (tmp_path / "graph").write_text(GRAPH)
    result = irgraph.compile(tmp_path / "graph", "onnx", inputs="x=2")
    assert result.run(np.float32([-1, 2]))[0].tolist() == [0, 2]
    assert masked_checksum(memoryview(b"123456789")) == 0xC78AB0E5


def test_the_progress_bar(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True, raising=False)
    with progress.progress(1) as step:
        step("Compiling")
        assert irgraph.load(MODEL).outputs
