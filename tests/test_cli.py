import json
import pickle
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import irgraph
from irgraph.cli import main
from tests.support.numerics import assert_close

DEMO = Path(__file__).parents[1] / "examples" / "demo"
MODEL = DEMO / "shapes.keras"


def run_onnx(path, x):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: x})


def test_the_demo_agrees_with_keras_on_both_runtimes(tmp_path):
    done = subprocess.run(
        [sys.executable, DEMO / "demo.py"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.count("agrees with Keras") == 2


@pytest.mark.parametrize("flags", [[], ["-O0"], ["--opset", "13"], ["--passes", "-fold-padding"]])
def test_compile(cli, tmp_path, flags):
    out, recorded = tmp_path / "modèle à part" / "m.onnx", np.load(DEMO / "recorded.npz")
    status, printed, _ = cli("compile", MODEL, "--target", "onnx", "-o", out, *flags)
    assert (status, "output logits: f32[" in printed) == (0, True)
    onnx.checker.check_model(out, full_check=True)
    assert_close(run_onnx(out, recorded["images"]), [recorded["logits"]])


def test_flags_choose_the_boundary(cli, tmp_path):
    flags = "--input image=n,20,24,3 --output add --output logits --io-layout channels_first"
    assert cli("compile", MODEL, "-t", "onnx", "-o", tmp_path / "m", *flags.split())[0] == 0
    graph = onnx.load(tmp_path / "m", format="protobuf").graph
    shapes = {
        value.name: [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.output)
    }
    expected = {"image": ["n", 3, 20, 24], "add": ["n", 12, 10, 12], "logits": ["n", 3]}
    assert list(shapes.items()) == list(expected.items())


def test_inspect(cli):
    status, printed, _ = cli("inspect", MODEL)
    assert status == 0
    for part in ("Keras 3", "image", "logits", "parameters"):
        assert part in printed


@pytest.mark.parametrize(
    "flags",
    [
        "--target tflite",
        "--opset 17",
        "--io-layout nchw",
        "--input image=1,x-y,2,3",
        "--const training",
        "--passes +nothing",
        "--plugin missing.py",
        "-O3",
        "--frobnicate",
    ],
)
def test_wrong_usage_exits_with_2(cli, tmp_path, flags):
    status, _, error = cli("compile", MODEL, "-o", tmp_path / "out", *flags.split())
    assert (status, "Traceback" in error, list(tmp_path.iterdir())) == (2, False, [])


def zipped(path, name):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(name, "data")


WRONG_FILES = {
    "does not exist": lambda path: None,
    "is empty": lambda path: path.touch(),
    "is a folder": lambda path: path.mkdir(),
    "Git LFS": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid x\n"),
    "HTML page": lambda path: path.write_text("\n<!DOCTYPE html>\n<html></html>"),
    "truncated": lambda path: path.write_bytes(MODEL.read_bytes()[:30_000]),
    "ONNX model": lambda path: irgraph.compile(MODEL, "onnx").save(path),
    "PyTorch file": lambda path: zipped(path, "archive/data.pkl"),
    "pickle": lambda path: path.write_bytes(pickle.dumps({"weight": [1.0]})),
    "not a .keras file": lambda path: zipped(path, "readme.txt"),
    "is not a Keras": lambda path: path.write_text(json.dumps({"hello": 1})),
}


@pytest.mark.parametrize("cause", WRONG_FILES)
def test_a_wrong_file_is_named_for_what_it_is(cli, tmp_path, cause):
    WRONG_FILES[cause](model := tmp_path / "model.h5")
    status, _, error = cli("compile", model, "-o", tmp_path / "out")
    assert status == 1
    assert cause in error.replace(str(model), "")
    assert str(model) in error
    assert "Traceback" not in error
    assert not (tmp_path / "out").exists()


def test_debug_lets_the_error_through(tmp_path):
    with pytest.raises(irgraph.ModelError):
        main(["inspect", str(tmp_path / "missing"), "--debug"])


def test_the_source_is_never_overwritten(cli, tmp_path):
    model = Path(shutil.copy(MODEL, tmp_path / "MODEL"))
    status, _, error = cli("compile", model, "-t", "onnx", "-o", model)
    assert (status, "is the source" in error) == (1, True)
    assert model.read_bytes() == MODEL.read_bytes()


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


WRITE_ALL = """
import sys, irgraph
for target in ("caffe2", "onnx", "pytorch"):
    irgraph.compile(sys.argv[1], target).save(f"{sys.argv[2]}/{target}")
heavy = {"keras", "tensorflow", "torch", "onnx", "scipy", "networkx", "rich"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""


def test_threads_and_processes_give_the_same_bytes_without_heavy_imports(tmp_path):
    subprocess.run([sys.executable, "-c", WRITE_ALL, MODEL, tmp_path / "process"], check=True)

    def write(job):
        irgraph.compile(MODEL, job[1]).save(tmp_path.joinpath(*job))

    jobs = [(copy, target) for copy in "abc" for target in ("caffe2", "onnx", "pytorch")]
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(write, jobs))
    for copy in "abc":
        assert files_in(tmp_path / copy) == files_in(tmp_path / "process")
