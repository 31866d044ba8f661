"""A Python function as a GraphDef, with seeded inputs and the outputs that TensorFlow gives."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

SIZES = ({"n": 2, "h": 9, "w": 14, "t": 11}, {"n": 3, "h": 12, "w": 7, "t": 16})
"""Two settings of the free sizes, which differ in parity and in which is larger."""


@dataclass(frozen=True)
class Input:
    """Uniform random data. `shape` is like "n,h,w,3", where the letters are free sizes."""

    shape: str
    dtype: str = "float32"
    low: float = -3
    high: float = 3
    nonzero: bool = False

    @property
    def entries(self):
        return [int(e) if e.isdigit() else e for e in self.shape.split(",") if e]

    def sizes(self, free):
        return [free.get(entry, entry) for entry in self.entries]

    def draw(self, rng, free):
        data = rng.uniform(self.low, self.high, self.sizes(free))
        if self.dtype == "bool":
            return np.asarray(data > 0)
        data = np.asarray(data if "float" in self.dtype else np.floor(data), self.dtype)
        return np.where(data == 0, np.ones_like(data), data) if self.nonzero else data


def weight(*shape, low=-1, high=1):
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)


@dataclass(frozen=True)
class Traced:
    graph_def: object
    options: dict
    """For `irgraph.load`."""
    samples: list

    @property
    def op_types(self):
        return {node.op for node in self.graph_def.node}


def trace(function, inputs, free):
    """With `free`, the sizes stay free and the attributes that equal their default are stripped."""
    inputs = [Input(spec) if isinstance(spec, str) else spec for spec in inputs]
    shapes = {f"x{i}": x.entries if free else x.sizes(SIZES[0]) for i, x in enumerate(inputs)}
    with tf.Graph().as_default() as graph:
        feeds = [
            tf.compat.v1.placeholder(
                x.dtype, [s if isinstance(s, int) else None for s in shape], name
            )
            for x, (name, shape) in zip(inputs, shapes.items(), strict=True)
        ]
        results = tf.nest.flatten(function(*feeds))
        fetches = [tf.identity(result, f"y{i}") for i, result in enumerate(results)]
    rng, samples = np.random.default_rng(0), []
    with tf.compat.v1.Session(graph=graph, config=literal_session()) as session:
        for sizes in SIZES[: 1 + free]:
            arrays = [x.draw(rng, sizes) for x in inputs]
            samples.append((arrays, session.run(fetches, dict(zip(feeds, arrays, strict=True)))))
    graph_def = graph.as_graph_def()
    if free:
        _strip_defaults(graph_def, graph)
    options = {"inputs": shapes, "outputs": [fetch.op.name for fetch in fetches]}
    return Traced(graph_def, options, samples)


def literal_session():
    """A configuration that runs the graph as it is written, and so starts quickly."""
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return config


def _strip_defaults(graph_def, graph):
    for node in graph_def.node:
        for attr in graph.get_operation_by_name(node.name).op_def.attr:
            if attr.HasField("default_value") and node.attr.get(attr.name) == attr.default_value:
                del node.attr[attr.name]
