"""The cases of the TensorFlow ops, with other dtypes and data."""

from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf

import irgraph
from tests.support.tf_tracing import SIZES, Input, literal_session
from tests.sweep.edges import families, mismatches


def _is_data(x):
    """Other inputs are indices, sizes or conditions."""
    return x.dtype == "float32" or (x.dtype == "int32" and (x.low, x.high) == (-9, 10))


def check(case, dtype, empty=""):
    """The mismatches, or None if TensorFlow does not run the case on this dtype.

    `empty` names a size that is free in the graph, and 0 when it runs.
    """
    given = [Input(x) if isinstance(x, str) else x for x in case.inputs]
    inputs = [replace(x, dtype=dtype) if _is_data(x) else x for x in given]
    sizes = SIZES[0] | {empty: 0}
    if dtype != "float32" and not any(map(_is_data, given)):
        return None
    if empty and not any(0 in x.sizes(sizes) for x in inputs):
        return None
    with tf.Graph().as_default() as graph:
        feeds = [tf.compat.v1.placeholder(x.dtype, x.sizes(sizes | {empty: None})) for x in inputs]
        try:
            fetches = [tf.identity(y) for y in tf.nest.flatten(case.function(*feeds))]
        except Exception:
            return None
    rng, samples = np.random.default_rng(0), {}
    drawn = {f"empty_{empty}": families(dtype)["ties"]} if empty else families(dtype)
    with tf.compat.v1.Session(graph=graph, config=literal_session()) as session:
        for family, draw in drawn.items():
            arrays = [
                np.asarray(draw(rng, x.sizes(sizes)), dtype)
                if _is_data(old)
                else x.draw(rng, sizes)
                for x, old in zip(inputs, given, strict=True)
            ]
            try:
                samples[family] = (
                    arrays,
                    session.run(fetches, dict(zip(feeds, arrays, strict=True))),
                )
            except tf.errors.OpError:
                continue  # It has no kernel for the dtype, or rejects these values.
    shapes = {
        feed.op.name: x.sizes(sizes | {empty: empty}) for feed, x in zip(feeds, inputs, strict=True)
    }
    outputs = [y.op.name for y in fetches]
    load = partial(irgraph.load, graph.as_graph_def(), inputs=shapes, outputs=outputs)
    return list(mismatches(load, samples, dtype)) if samples else None
