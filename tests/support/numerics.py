"""The one definition of "the same numbers", and the check on every real runtime."""

import os

import numpy as np

import irgraph

TOLERANCE = 1e-4

# IRGRAPH_TEST_TARGETS=onnx,numpy narrows a run while working. "numpy" is the IR's own evaluation.
TARGETS = tuple(os.environ.get("IRGRAPH_TEST_TARGETS", "numpy,onnx,caffe2,pytorch").split(","))


def assert_close(actual, expected, context="", tolerance=TOLERANCE):
    """Lists of arrays: equal shapes and dtypes, and floats within 1e-4 of the largest expected."""
    assert len(actual) == len(expected), context
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        got, want, label = np.asarray(got), np.asarray(want), f"{context} output {index}"
        if want.dtype.kind in "OSU":
            texts = [x.decode() if isinstance(x, bytes) else x for x in want.ravel().tolist()]
            want = np.array(texts, object).reshape(want.shape)
        assert got.shape == want.shape, f"{label}: shape {got.shape}, not {want.shape}"
        assert got.dtype == want.dtype, f"{label}: dtype {got.dtype}, not {want.dtype}"
        if want.dtype.kind == "f":
            largest = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * largest, err_msg=label)
        else:
            np.testing.assert_array_equal(got, want, err_msg=label)


def check_targets(model, samples, *, without=(), **options):
    """Compile once for each target, and compare on each (inputs, expected outputs) of `samples`.

    `options` are those of `irgraph.load`. Gives the results by target.
    """
    graph = irgraph.load(model, **options)
    results = {}
    for target in (name for name in TARGETS if name not in without):
        if target != "numpy":
            results[target] = irgraph.compile(graph, target)
        for inputs, expected in samples:
            if target == "numpy":
                assert_close(irgraph.evaluate(graph, *inputs), expected, target)
            else:
                assert_close(results[target].run(*inputs), expected, target)
    return results
