"""NNPACK and IDEEP, on seeded random convolutional networks."""

import os
import random

import numpy as np
import pytest

import irgraph
from irgraph import DType, Graph, TensorType, ops
from irgraph.ir import dims
from tests.support.numerics import assert_close
from tests.support.op_cases import CaseBuilder

# IRGRAPH_TEST_NETWORKS=3000 gives a thorough run.
NETWORKS = int(os.environ.get("IRGRAPH_TEST_NETWORKS", 60))
CHANNELS = (1, 2, 3, 8, 8, 12, 16, 16)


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
        result = irgraph.compile(network.graph, "caffe2", engine=engine)
        for x, expected in samples:
            assert_close(result.run(x), expected, f"{engine} {x.shape}")
