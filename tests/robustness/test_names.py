"""Paths and layer names in any script, under a locale that has none of them."""

import os

import numpy as np
import onnx
import pytest

import irgraph
from irgraph.dependencies import require
from tests.robustness.capped import capped_commands
from tests.robustness.hostile import ir
from tests.support.matconvnet import write_mat

ASCII_LOCALE = {
    "LC_ALL": "C",
    "PYTHONCOERCECLOCALE": "0",
    "PYTHONUTF8": "0",
    "PYTHONIOENCODING": "",
}
COMMANDS = [
    *(f"compile -t {target} -o {{}}/{target}" for target in ("caffe2", "onnx", "pytorch")),
    *(f"dump-ir -o {{}}/out.{suffix}" for suffix in ("ir", "json", "dot", "html")),
    "dump-ir",
    "dump-ir --stats",
    "inspect",
]


@pytest.fixture(scope="module")
def ascii_cli():
    with capped_commands(**ASCII_LOCALE) as run:
        yield run


def run_all(cli, model, folder):
    for command in COMMANDS:
        name, *flags = (word.format(folder) for word in command.split())
        status, _, errors = cli(name, model, *flags)
        assert (status, errors) == (0, ""), command
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def named_model(path, name):
    lines = f'%"{name} 2" = relu(%"{name}") from "{name}" (ReLU)', f'%y = tanh(%"{name} 2")'
    path.write_text(ir(f'%"{name}": f32[n,3]', *lines), encoding="utf-8")
    return path


def test_the_locale_changes_no_output(cli, ascii_cli, tmp_path):
    model = named_model(tmp_path / "model", "entrée 層")
    assert run_all(ascii_cli, model, tmp_path / "a") == run_all(cli, model, tmp_path / "b")
    assert onnx.load(tmp_path / "a/onnx", "protobuf").graph.input[0].name == "entrée 層"


def test_a_file_name_that_is_not_utf8(cli, tmp_path):
    net = {"layers": [{"type": "conv", "weights": [np.ones((3, 2, 3, 4), np.float32)]}]}
    model = write_mat(tmp_path / "net", net).rename(tmp_path / os.fsdecode(b"caf\xe9.MAT"))
    run_all(cli, model, tmp_path / os.fsdecode(b"d\xe9j\xe0"))


def test_a_missing_package_is_told_from_a_broken_one(tmp_path, monkeypatch):
    (tmp_path / "broken_runtime.py").write_text("import its_missing_part")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(irgraph.MissingDependencyError, match=r"needs absent: pip install absent$"):
        require("absent", "this")
    with pytest.raises(irgraph.MissingDependencyError, match=r"fails to import .*its_missing_part"):
        require("broken_runtime", "this")
