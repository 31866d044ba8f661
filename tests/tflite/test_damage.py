"""Damaged files, and small ones that ask for endless work, are refused cleanly."""

import subprocess
import sys

import pytest

import irgraph
from tests.support.tflite import Lite
from tests.tflite import cases, fuzzing
from tests.tflite.test_files import flex_model, labelled_model, sparse_model
from tests.tflite.test_mediapipe import face_mesh

SEEDS = (
    *("CONV_2D int8", "TRANSPOSE_CONV 0", "STRIDED_SLICE masks", "LSTM with all", "SVDF"),
    *("detector regular", "variable in a loop", "IF", "complex", "hybrid FULLY_CONNECTED 3 True"),
    *("hash tables", "FULLY_CONNECTED in blocks", "LSTM int8"),
)


def test_fuzzing_under_caps(tmp_path):
    models = [sparse_model(), flex_model(), face_mesh(Lite())]
    models += (cases.CASES[name].model() for name in SEEDS)
    for index, m in enumerate(models):
        (tmp_path / f"{index}.tflite").write_bytes(m.content())
    labelled_model(tmp_path)
    command = [sys.executable, "-P", fuzzing.__file__, "100", *sorted(tmp_path.iterdir())]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    refused, compiled = map(int, done.stdout.split())
    assert min(refused, compiled) > 100


def calling(m, target, count):
    for _ in range(count):
        m.op("STABLEHLO_COMPOSITE", 0, StableHLOComposite={"decompositionSubgraphIndex": target})


def test_a_subgraph_that_runs_itself(tmp_path):
    m = Lite()
    m.x(3)
    calling(m, 0, 1)
    with pytest.raises(irgraph.ModelError, match="nest deeper than the limit of 12"):
        irgraph.load(m.save(tmp_path))


def test_subgraphs_that_multiply(tmp_path):
    inner = m = Lite()
    for depth in range(10):
        inner.x(3)
        calling(inner, depth + 1, 8)
        inner = Lite(m)
    inner.gives(inner.x(3))
    with pytest.raises(irgraph.ModelError, match="unfold to over 32 times their size"):
        irgraph.load(m.save(tmp_path))


def test_a_sparse_tensor_that_is_too_large(tmp_path):
    m = sparse_model()
    m.graph.tensors[0].shape = [4, 3 << 28]
    with pytest.raises(irgraph.ModelError, match="unpacks to more than 200 times"):
        irgraph.load(m.save(tmp_path))


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda m: m.graph.operators[0].inputs.append(99), "tensor 99"),
        (lambda m: setattr(m.graph.tensors[1], "buffer", 99), "buffer 99"),
        (lambda m: setattr(m.graph.tensors[1], "shape", [5, 2, 3, 40]), "its buffer has 120"),
        (lambda m: m.graph.tensors[1].quantization.zeroPoint.pop(), "each with a zero point"),
        (lambda m: setattr(m.graph.tensors[0].quantization, "zeroPoint", [200]), "outside int8"),
        (lambda m: m.graph.inputs.clear(), "read before anything has written it"),
        (lambda m: m.graph.operators.append(m.graph.operators[0]), "two operators write"),
        (lambda m: setattr(m.model, "version", 4), "version 4"),
    ],
)
def test_the_message_names_the_damage(damage, phrase, tmp_path):
    m = cases.CASES["CONV_2D int8"].model()
    damage(m)
    with pytest.raises(irgraph.ModelError, match=phrase):
        irgraph.load(m.save(tmp_path))
