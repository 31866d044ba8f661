"""8-bit results are those of the reference kernels to the last level, where that is asked for."""

import numpy as np
import onnx
import pytest

import irgraph
from tests.support.numerics import TARGETS
from tests.support.tflite import Lite, interpreter
from tests.tflite.cases.quantized import quantised_layer
from tests.tflite.cases.table import POOL

SHAPE = (24, 7, 6, 4)


def model(op, dtype):
    m, zero = Lite(), 120 if dtype == "uint8" else -9
    if "CONV" in op or op == "FULLY_CONNECTED":
        quantised_layer(m, op, dtype, dtype == "int8", SHAPE)
        return m
    x = m.x(*SHAPE, dtype=dtype, grid=(0.0313, zero))
    if op == "AVERAGE_POOL_2D":
        m.op(op, x, grid=(0.0313, zero), Pool2D=POOL)
    else:
        shape, options = (SHAPE, "Mul") if op == "MUL" else ((*SHAPE[:2], 4, 3), "BatchMatMul")
        y = m.x(*shape, dtype=dtype, grid=(0.0417, zero + 5))
        m.op(op, x, y, grid=(0.1931, zero), **{options: {}})
    return m


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        ("AVERAGE_POOL_2D", "int8"),
        ("AVERAGE_POOL_2D", "uint8"),
        ("BATCH_MATMUL", "int8"),
        ("CONV_2D", "int8"),
        ("DEPTHWISE_CONV_2D", "uint8"),
        ("FULLY_CONNECTED", "int8"),
        ("MUL", "int8"),
        ("TRANSPOSE_CONV", "int8"),
    ],
)
def test_every_level_agrees(op, dtype, tmp_path):
    m = model(op, dtype)
    graph, (expected,) = irgraph.load(m.save(tmp_path)), interpreter(m.content())(m.feeds)
    for target in set(TARGETS) - {"numpy"}:
        options = {"reference_rounding": True} if target == "onnx" else {}
        (found,) = irgraph.compile(graph, target, **options).run(m.feeds)
        assert np.array_equal(found, expected), target
    (fast,) = irgraph.compile(graph, "onnx").run(m.feeds)
    assert np.abs(fast.astype(int) - expected).max() == (op != "FULLY_CONNECTED")


@pytest.mark.parametrize("op", ["CONV_2D", "FULLY_CONNECTED"])
def test_weights_that_could_saturate_are_unsigned(op, cli, tmp_path):
    """On x86 without VNNI, the test above fails on signed ones."""

    def weight(*flags):
        assert not cli("compile", path, "--target", "onnx", "-o", tmp_path / "out.onnx", *flags)[0]
        stored = onnx.load(tmp_path / "out.onnx").graph.initializer
        return max(map(onnx.numpy_helper.to_array, stored), key=np.size)

    path = model(op, "int8").save(tmp_path)
    unsigned, signed = weight(), weight("--signed-weights")
    assert (unsigned.dtype, signed.dtype) == (np.uint8, np.int8)
    assert np.array_equal(unsigned.astype(int) - 128, signed)


def test_the_flag(cli, tmp_path):
    path = model("MUL", "int8").save(tmp_path)
    words = "verify", path, "--target", "onnx", "--reference-rounding"
    assert not cli(*words, "--tolerance", "0")[0]
    assert "own precision" in cli(*words, "--precision", "float32")[2]
