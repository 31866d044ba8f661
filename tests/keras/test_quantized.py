"""The files of quantisation-aware training."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import irgraph
from tests.support.numerics import check_targets

FIXTURES = Path(__file__).parents[1] / "fixtures" / "quantized"


def stored_as_levels(result):
    initializers = result.model.graph.initializer
    return sum(
        each.data_type == onnx.TensorProto.INT8 and len(each.dims) > 1 for each in initializers
    )


@pytest.mark.parametrize("name", ["convolutional", "dense"])
def test_quantisation_aware_training(name):
    arrays = np.load(FIXTURES / f"{name}.npz")
    check_targets(FIXTURES / f"{name}.h5", [([arrays["x"]], [arrays["y"]])])
    result = irgraph.compile(FIXTURES / f"{name}.h5", "onnx")
    assert "QuantizeLinear" in {node.op_type for node in result.model.graph.node}
    assert name == "dense" or stored_as_levels(result) == 1
