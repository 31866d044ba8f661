"""Full-size models, from each kind of file, on the real runtimes."""

import numpy as np
import pytest

import irgraph
from irgraph import ops
from tests.support.numerics import TARGETS, assert_close
from tests.support.zoo import FORMATS, ZOO

# One worker builds a model and then runs all its tests.
MODELS = {name: pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ZOO}
PLAIN_CNNS = [
    "ResNet50",
    "MobileNetV2",
    "MobileNetV3Small",
    "EfficientNetB0",
    "NASNetMobile",
    "VGG16",
    "UNet",
]


@pytest.mark.parametrize("source", FORMATS)
@pytest.mark.parametrize("name", MODELS.values())
def test_zoo(name, source):
    graph = irgraph.load(getattr(ZOO[name], source)())
    inputs, expected = ZOO[name].sample()
    for target in TARGETS:
        if target != "numpy" and (target != "pytorch" or source == "keras"):
            assert_close(irgraph.compile(graph, target).run(*inputs), expected, target)


@pytest.mark.parametrize(
    "name",
    [MODELS[n] for n in ("ResNet50", "MobileNetV2", "EfficientNetB0", "DenseNet121", "UNet")],
)
def test_ideep(name):
    inputs, expected = ZOO[name].sample()
    assert_close(irgraph.compile(ZOO[name].keras(), engine="ideep").run(*inputs), expected)


def channels_first(array):
    return np.moveaxis(array, -1, 1)


@pytest.mark.parametrize("source", ["keras", "frozen_graph"])
@pytest.mark.parametrize("name", [MODELS[name] for name in PLAIN_CNNS])
def test_channels_first_leaves_only_the_arithmetic(name, source):
    graph = irgraph.load(getattr(ZOO[name], source)())
    results = {t: irgraph.compile(graph, t, io_layout="channels_first") for t in ("onnx", "caffe2")}
    for result in results.values():
        for node in result.graph:
            assert not isinstance(node.op, ops.Transpose | ops.Sizes | ops.BatchNorm), node
            assert not (isinstance(node.op, ops.ScaleBias) and node.op.x.producer(ops.Convolution))
    spelled = {node.op_type for node in results["onnx"].model.graph.node}
    spelled |= {operator.type for operator in results["caffe2"].predict_net.op}
    assert not spelled & {"Transpose", "NHWC2NCHW", "NCHW2NHWC", "Shape"}
    (x,), (expected,) = ZOO[name].sample()
    assert_close(results["onnx"].run(channels_first(x)), [channels_first(expected)])
