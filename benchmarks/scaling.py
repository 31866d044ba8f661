"""How compile time and memory grow with the number of nodes."""

from functools import partial

import numpy as np

from benchmarks.measuring import interleaved_costs, measure_compiling, session
from benchmarks.report import Table, megabytes, times
from tests.support.numerics import assert_close

SIZES = (10_000, 100_000)
_CHANNELS = 4


class GraphWriter:
    """Builds a GraphDef, and computes each node's value for one input as it goes."""

    def __init__(self):
        from tensorflow.core.framework import graph_pb2

        self.graph = graph_pb2.GraphDef()
        self.values = {}
        self.random = np.random.default_rng(0)
        self.x = self.random.uniform(-1, 1, (1, 3, 5, _CHANNELS)).astype(np.float32)
        self.input = self.add("Placeholder", [], self.x)
        _set_shape(self.graph.node[-1].attr["shape"].shape, self.x.shape)

    def add(self, op, inputs, value):
        node = self.graph.node.add(name=f"n{len(self.values)}", op=op, input=inputs)
        node.attr["T" if inputs else "dtype"].type = 1
        self.values[node.name] = value
        return node.name

    def apply(self, op, function, *inputs):
        return self.add(op, inputs, function(*(self.values[name] for name in inputs)))

    def weight(self, *shape):
        data = self.random.uniform(-0.4, 0.4, shape).astype(np.float32)
        name = self.add("Const", [], data)
        tensor = self.graph.node[-1].attr["value"].tensor
        tensor.dtype, tensor.tensor_content = 1, data.tobytes()
        _set_shape(tensor.tensor_shape, shape)
        return name

    def layer(self, x):
        """Five nodes: a 1x1 convolution with a bias and an activation."""
        kernel = self.weight(1, 1, _CHANNELS, _CHANNELS)
        y = self.apply("Conv2D", lambda data, weight: data @ weight[0, 0], x, kernel)
        attributes = self.graph.node[-1].attr
        attributes["strides"].list.i.extend([1] * 4)
        attributes["padding"].s = b"SAME"
        return self.apply("Tanh", np.tanh, self.apply("BiasAdd", np.add, y, self.weight(_CHANNELS)))


def _set_shape(message, shape):
    for size in shape:
        message.dim.add(size=size)


def _chain_step(writer, x):
    return writer.layer(x)


def _branching_step(writer, x):
    """Two branches, one of which reads the graph's input, so that it has thousands of readers."""
    return writer.apply("AddV2", np.add, writer.layer(x), writer.layer(writer.input))


SHAPES = {"One chain": _chain_step, "Branching": _branching_step}


def write_graph(path, step, size):
    """Write a GraphDef of about `size` nodes. Gives an input and its output."""
    writer = GraphWriter()
    last = writer.input
    while len(writer.values) < size:
        last = step(writer, last)
    path.write_bytes(writer.graph.SerializeToString())
    return writer.x, writer.values[last]


def scaling(settings):
    """GraphDefs of 10,000 and 100,000 nodes to ONNX."""
    table = Table(f"From a GraphDef to ONNX, whole process, {settings.clock}.")
    for label, step in SHAPES.items():
        files = [[settings.scratch / f"{size}.{kind}" for kind in ("pb", "onnx")] for size in SIZES]
        samples = [write_graph(pb, step, size) for (pb, _), size in zip(files, SIZES, strict=True)]
        processes = [partial(measure_compiling, source, "onnx", out) for source, out in files]
        few, many = interleaved_costs(processes, min(settings.repeats, 3))
        for (_, out), (x, y) in zip(files, samples, strict=True):
            assert_close(session(out, optimize=False)(x), [y], label)
        row = {"Graph": label}
        for size, cost in zip(SIZES, (few, many), strict=True):
            row[f"{size:,} nodes"] = f"{settings.duration(cost):.1f} s, {megabytes(cost.memory)}"
        row["Time grows"] = times(settings.duration(many) / settings.duration(few), 1)
        table.rows.append(row | {"Memory grows": times(many.memory / few.memory, 1)})
    return [table]
