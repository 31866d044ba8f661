"""NNPACK and IDEEP, on seeded random convolutional networks."""

import os
import random

import numpy as np
import pytest

import irgraph
from irgraph import DType, Graph, TensorType, ops
from irgraph.backends.caffe2.ideep import placement, probes
from irgraph.backends.caffe2.net import Device
from irgraph.backends.caffe2.runtime import builds, client
from irgraph.ir import dims
from tests.support.numerics import assert_close
from tests.support.op_cases import CaseBuilder

# IRGRAPH_TEST_NETWORKS=3000 gives a thorough run.
NETWORKS = int(os.environ.get("IRGRAPH_TEST_NETWORKS", 60))
CHANNELS = (1, 2, 3, 8, 8, 12, 16, 16, 32, 72)


def conv(b, x, outputs, kernel=(3, 3), strides=(1, 1), pads="same", groups=1, **options):
    inputs = x.shape[1] // groups
    bound = 2.5 / np.sqrt(inputs * kernel[0] * kernel[1])
    weight = b.weight(outputs, inputs, *kernel, low=-bound, high=bound)
    bias = b.weight(outputs) if options.pop("bias", True) else None
    options = {"dilations": (1, 1), "strides": strides, "pads": pads, "groups": groups} | options
    return b.emit(ops.Conv(x, weight, bias, layout="NCHW", weight_layout="OIHW", **options))


class RandomNetwork:
    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        self.sizes = [[draw.choice((1, 2, 5, 8, 13, 26, 31)) for _ in "hw"] for _ in range(3)]
        self.free = draw.random() < 0.4
        self.channels = draw.choice(CHANNELS)
        spatial = map(dims.symbol, "hw") if self.free else self.sizes[0]
        self.graph = Graph(f"network{seed}")
        self.b = CaseBuilder(self.graph, seed)
        type = TensorType(DType.F32, (dims.symbol("n"), self.channels, *spatial))
        self.values = [self.graph.add_input("x", type)]
        layers = (self.conv,) * 4 + (self.activation,) * 2 + (self.residual,) * 2
        for _ in range(draw.randint(2, 9)):
            layer = draw.choice((*layers, self.pool, self.join, self.enlarge))
            self.values.append(layer(draw.choice(self.values[-2:])))
        outputs = [self.values[-1], *draw.sample(self.values, draw.randint(0, 2))]
        self.graph.set_outputs({f"y{i}": value for i, value in enumerate(outputs)})

    def feeds(self):
        numbers = np.random.default_rng(0)
        for batch, sizes in zip((2, 1, 3), self.sizes, strict=True):
            shape = (batch, self.channels, *(sizes if self.free else self.sizes[0]))
            yield numbers.normal(0, 3, shape).astype(np.float32)

    def conv(self, x):
        draw, channels = self.draw, x.shape[1]
        groups = draw.choice([1, 1, channels, 2 - channels % 2])
        outputs = draw.choice(CHANNELS) if groups == 1 else channels * draw.choice((1, 1, 2))
        side, stride = draw.choice((1, 2, 3, 3, 3, 4, 5, 7)), draw.choice((1, 1, 1, 2, 3))
        kernel = draw.choice([(side, side)] * 3 + [(side, 1), (3, side)])
        dilations = draw.choice([(1, 1)] * 4 + [(2, 2), (1, 3)])
        options = {"dilations": dilations, "groups": groups, "bias": draw.random() < 0.8}
        return conv(self.b, x, outputs, kernel, (stride, stride), **options)

    def activation(self, x):
        choices = (ops.Relu(x), ops.Relu(x), ops.Clip(x, 0.0, 6.0), ops.Swish(x), ops.Tanh(x))
        return self.b.emit(self.draw.choice(choices))

    def residual(self, x):
        side = self.draw.choice((1, 3))
        branch = conv(self.b, x, x.shape[1], (side, side), bias=self.draw.random() < 0.8)
        terms = [branch, self.draw.choice([v for v in self.values if v.shape == x.shape])]
        self.values.append(self.b.add(*self.draw.sample(terms, 2)))
        return self.activation(self.values[-1])

    def pool(self, x):
        kind, side = self.draw.choice((ops.MaxPool, ops.AveragePool)), self.draw.choice((2, 3))
        strides = (self.draw.choice((1, 2)),) * 2
        pads = self.draw.choice(("same", ((1, 1), (1, 1))))
        return self.b.emit(kind(x, layout="NCHW", kernel=(side, side), strides=strides, pads=pads))

    def join(self, x):
        other = self.draw.choice([v for v in self.values if v.shape[2:] == x.shape[2:]])
        return self.b.concat([x, other], 1)

    def enlarge(self, x):
        outputs, side = self.draw.choice(CHANNELS), self.draw.choice((1, 2, 3, 4))
        weight, bias = self.b.weight(x.shape[1], outputs, side, side), self.b.weight(outputs)
        geometry = {"strides": (2, 2), "dilations": (1, 1), "pads": "same"}
        orders = {"layout": "NCHW", "weight_layout": "IOHW"}
        return self.b.emit(ops.ConvTranspose(x, weight, bias, **geometry, **orders))


@pytest.mark.parametrize("seed", range(NETWORKS))
def test_random_network(seed):
    network = RandomNetwork(seed)
    samples = [(x, irgraph.evaluate(network.graph, x)) for x in network.feeds()]
    for engine in ("default", "ideep"):
        result = irgraph.compile(network.graph, "caffe2", engine=engine, optimize=seed % 5 > 0)
        for x, expected in samples:
            assert_close(result.run(x), expected, f"{engine} {x.shape}")


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel": (5, 3), "strides": (2, 1)},
        {"kernel": (2, 3), "strides": (1, 2), "dilations": (3, 2), "pads": ((4, 0), (1, 2))},
        {"kernel": (1, 4), "pads": "valid"},
    ],
)
def test_small_depthwise_convolutions_become_products(options, bias):
    graph = Graph()
    x = graph.add_input("x", TensorType(DType.F32, (dims.symbol("n"), 33, 7, 10)))
    graph.set_outputs({"y": conv(CaseBuilder(graph, 0), x, 33, groups=33, bias=bias, **options)})
    result = irgraph.compile(graph, "caffe2")
    assert "Conv" not in {operator.type for operator in result.predict_net.op}
    for batch in (3, 1):
        x = np.random.default_rng(0).normal(size=(batch, 33, 7, 10)).astype(np.float32)
        assert_close(result.run(x), irgraph.evaluate(graph, x))


def residual_block(channels=32, side=28):
    graph = Graph("block")
    b = CaseBuilder(graph, 0)
    x = graph.add_input("x", TensorType(DType.F32, (1, channels, side, side)))
    x = b.emit(ops.Relu(conv(b, x, channels, strides=(2, 2))))
    branch = b.emit(ops.Clip(conv(b, x, channels, groups=channels), 0.0, 6.0))
    y = b.emit(ops.Relu(b.add(conv(b, branch, channels, (1, 1)), x)))
    graph.set_outputs({"y": y})
    return graph


def test_ideep_fuses_a_residual_block_into_convolutions():
    result = irgraph.compile(residual_block(), "caffe2", engine="ideep")
    kinds = [operator.type for operator in result.predict_net.op]
    assert kinds == ["CopyCPUToIDEEP", *["ConvFusion"] * 5, "Transpose", "CopyIDEEPToCPU"]


@pytest.mark.parametrize("instructions", ["SSE41", "AVX", "AVX2", "AVX512_CORE"])
def test_ideep_on_older_processors(instructions, monkeypatch):
    monkeypatch.setenv("DNNL_MAX_CPU_ISA", instructions)
    worker = client.Worker(builds.interpreter(builds.IDEEP))
    monkeypatch.setattr(client, "shared_worker", lambda command: worker)
    try:
        for network in map(RandomNetwork, range(NETWORKS // 3)):
            result = irgraph.compile(network.graph, "caffe2", engine="ideep")
            for x in network.feeds():
                assert_close(result.run(x), irgraph.evaluate(network.graph, x), network.graph.name)
    finally:
        worker.stop()


def test_an_ideep_net_does_not_load_where_the_engine_is_wrong(monkeypatch):
    def misreading_copy(source, target):
        *steps, last = placement.copy(source, target)
        if target.device is Device.CPU:
            steps[0].type, steps[0].arguments = "Sigmoid", {}
        return [*steps, last]

    monkeypatch.setattr(probes, "copy", misreading_copy)
    result = irgraph.compile(residual_block(), "caffe2", engine="ideep")
    with pytest.raises(irgraph.RunError, match=r"4x4 convolution wrongly.*without --engine ideep"):
        result.run(np.zeros((1, 32, 28, 28), np.float32))


@pytest.mark.parametrize(
    ("engine", "optimize", "hinted"),
    [("default", False, False), ("nnpack", False, True), ("plain", True, False)],
)
def test_the_engine_can_be_chosen_at_either_level(engine, optimize, hinted):
    result = irgraph.compile(residual_block(side=56), "caffe2", engine=engine, optimize=optimize)
    assert any(operator.engine == "NNPACK" for operator in result.predict_net.op) == hinted


@pytest.mark.parametrize("scale", [1e-6, 1, 1e5])
def test_ideep_bounds_an_activation_at_any_scale(scale):
    graph = Graph()
    b = CaseBuilder(graph, 0)
    x = graph.add_input("x", TensorType(DType.F32, (2, 8, 5, 6)))
    graph.set_outputs({"y": b.emit(ops.Clip(conv(b, x, 8, bias=False), 0.0, 6.0))})
    feed = np.random.default_rng(0).integers(-9, 9, x.shape).astype(np.float32) * scale
    result = irgraph.compile(graph, "caffe2", engine="ideep")
    assert_close(result.run(feed), irgraph.evaluate(graph, feed))


@pytest.mark.parametrize(
    ("channels", "side", "options", "algorithm"),
    [
        (16, 28, {}, b"FT16"),
        (96, 14, {}, b"FT8"),
        (16, 28, {"groups": 16, "kernel": (5, 5)}, b"FT16"),
        (16, 7, {}, None),
        (16, 56, {"strides": (2, 2)}, None),
        (16, 28, {"dilations": (2, 2)}, None),
    ],
)
def test_nnpack_is_asked_where_it_is_safe_and_faster(channels, side, options, algorithm):
    graph = Graph()
    x = graph.add_input("x", TensorType(DType.F32, (2, channels, side, side + 1)))
    graph.set_outputs({"y": conv(CaseBuilder(graph, 0), x, channels, **options)})
    result = irgraph.compile(graph, "caffe2")
    (operator,) = result.predict_net.op
    assert {argument.name: argument.s for argument in operator.arg}.get("algo") == algorithm
    feed = np.random.default_rng(0).normal(size=x.shape).astype(np.float32)
    assert_close(result.run(feed), irgraph.evaluate(graph, feed))


def test_unknown_engine():
    with pytest.raises(irgraph.UsageError, match="default or ideep"):
        irgraph.compile(residual_block(), "caffe2", engine="cudnn")
