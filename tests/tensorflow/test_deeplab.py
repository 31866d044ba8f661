"""DeepLabV3+ Xception-65 at full depth and width, from a uint8 image to the class map."""

import numpy as np
import pytest

import irgraph
from tests.support import deeplab
from tests.support.numerics import TARGETS, TOLERANCE, assert_close

OUTPUTS = (deeplab.OUTPUT, deeplab.LOGITS, deeplab.SCORES)
CROP = 65
"""The published 513 takes sixty times the arithmetic, through the same nodes."""
SIZES = ((50, 61), (90, 43), (70, 108))
"""Padded both ways, one way and not at all."""


@pytest.fixture(scope="module")
def model():
    graph_def = deeplab.frozen_graph(crop=CROP)
    images = [deeplab.sample_image(*size) for size in SIZES]
    return graph_def, list(zip(images, deeplab.run(graph_def, images, OUTPUTS), strict=True))


def check(result, samples):
    counts = result.graph.count_ops()
    assert not {"space_to_batch", "batch_to_space", "bind_size", "batch_norm"} & set(counts)
    convolutions = [node.op for node in result.graph if isinstance(node.op, irgraph.ops.Conv)]
    assert sum(conv.dilations != (1, 1) for conv in convolutions) == 57
    for image, (classes, logits, scores) in samples:
        found, *numbers = result.run(image)
        assert_close(numbers, [logits, scores])
        assert (found.shape, found.dtype) == (classes.shape, classes.dtype)
        assert len(np.unique(classes)) > 3
        # Only where the two best classes tie within the tolerance may either be chosen.
        second, best = np.moveaxis(
            np.sort(scores)[:, : image.shape[1], : image.shape[2], -2:], 3, 0
        )
        clear = best - second > 2 * TOLERANCE * np.abs(scores).max()
        assert clear.mean() > 0.99
        np.testing.assert_array_equal(found[clear], classes[clear])


@pytest.mark.parametrize("target", [name for name in ("onnx", "caffe2") if name in TARGETS])
def test_fixed_size(model, target):
    graph_def, samples = model
    inputs = {deeplab.INPUT: samples[0][0].shape}
    check(irgraph.compile(graph_def, target, inputs=inputs, outputs=OUTPUTS), samples[:1])


def test_free_sizes(model):
    graph_def, samples = model
    check(irgraph.compile(graph_def, "onnx", outputs=OUTPUTS), samples)
