"""What quantisation-aware training for TensorRT leaves in a graph stays quantised on ONNX."""

import numpy as np
import onnx
import pytest
import tensorflow as tf

import irgraph
from tests.support.numerics import check_targets
from tests.support.onnx_files import kernels

RNG = np.random.default_rng(0)
KERNEL = RNG.normal(0, 0.2, (3, 2, 4, 16)).astype(np.float32)
X = RNG.normal(size=(2, 7, 5, 4)).astype(np.float32)


def rounded(x, reach, **options):
    return tf.quantization.quantize_and_dequantize_v2(x, -reach, reach, **options)


def graph_of(function):
    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(X.shape))
    return traced.graph.as_graph_def(), [([X], [traced(X).numpy()])]


@pytest.mark.parametrize(
    ("reach", "options"),
    [
        (0.4, {"range_given": True, "narrow_range": True}),
        (0.4, {"range_given": True, "signed_input": False, "round_mode": "HALF_UP"}),
        (np.zeros(16, np.float32), {"axis": 3, "num_bits": 5}),
    ],
)
def test_a_weight_is_stored_as_levels(reach, options):
    graph, samples = graph_of(
        lambda x: tf.nn.conv2d(x, rounded(KERNEL, reach, **options), 1, "SAME")
    )
    check_targets(graph, samples)
    stored = irgraph.compile(graph, "onnx").model.graph.initializer
    kinds = {each.data_type for each in stored if np.prod(each.dims) >= KERNEL.size}
    assert kinds in ({onnx.TensorProto.INT8}, {onnx.TensorProto.UINT8})


def test_a_layer_between_pairs_runs_on_an_integer_kernel(tmp_path):
    def layer(x):
        x, kernel = rounded(x, 2.1, range_given=True), rounded(KERNEL, 0.0, narrow_range=True)
        return rounded(tf.nn.conv2d(x, kernel, 1, "SAME"), 2.7, range_given=True)

    graph, _ = graph_of(layer)
    result = irgraph.compile(graph, "onnx")
    assert "TensorFlow" in result.verify([X]).reference
    assert kernels(result, tmp_path)["QLinearConv"] == 1
