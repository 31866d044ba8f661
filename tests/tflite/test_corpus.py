"""Published models, against the outputs that TFLite's reference kernels gave."""

import numpy as np
import pytest

import irgraph
from tests.support import corpus
from tests.support.numerics import TARGETS
from tests.support.tflite import calls_in_a_row, interpreter

NO_CORPUS = [pytest.param(None, marks=pytest.mark.skip(reason="no corpus"))]
ENTRIES = {entry["name"]: entry for entry in corpus.tflite_entries()}


def error(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    wide = expected.astype(np.float64)
    return np.abs(found - wide).max() / np.abs(wide).max()


@pytest.mark.parametrize("name", ENTRIES or NO_CORPUS)
def test_corpus(name):
    entry, arrays = ENTRIES[name], np.load(corpus.TFLITE / name / "io.npz")
    graph, count = irgraph.load(corpus.TFLITE / entry["model"]), len(entry["outputs"])
    assert list(graph.output_names[:count]) == entry["outputs"]
    inputs = [arrays[f"in_{index}"] for index in range(len(entry["inputs"]))]
    path, is_int8 = corpus.TFLITE / entry["model"], entry["activation_type"] == "int8"
    for target in set(TARGETS) - {"numpy"}:
        options = {"reference_rounding": True} if is_int8 and target == "onnx" else {}
        run = irgraph.compile(path, target, **options).run
        pairs = [(y, arrays[f"out_{index}"]) for index, y in enumerate(run(inputs)[:count])]
        if "seq_in_0" in arrays:
            answers = calls_in_a_row(run, [[x] for x in arrays["seq_in_0"]], count)
            pairs.append((np.stack([y for y, *_ in answers]), arrays["seq_out_0"]))
        for found, expected in pairs:
            assert error(found, expected) <= entry["tolerance"], target
    if is_int8:
        # ONNX Runtime's integer kernels round once, like those that TFLite uses by default.
        result, default = irgraph.compile(path, "onnx"), interpreter(path.read_bytes(), "AUTO")
        assert error(result.run(inputs)[0], default(inputs)[0]) <= entry["tolerance"]
        assert "reference kernels" in result.verify(inputs).reference
