"""Each case on each target, against TFLite's own kernels."""

from functools import partial

import numpy as np
import pytest

import irgraph
from irgraph.frontends.tflite.files.reading import read_model
from irgraph.frontends.tflite.reference import has_reference_kernels
from tests.support.numerics import TARGETS, assert_close
from tests.support.tflite import calls_in_a_row, interpreter
from tests.tflite.cases import CASES


def assert_agree(found, expected, m, context):
    for got, want, index in zip(found, expected, m.graph.outputs, strict=True):
        if m.graph.tensors[index].quantization:
            assert (got.dtype, got.shape) == (want.dtype, want.shape), context
            assert len(np.unique(want)) > 3
            assert np.abs(got.astype(int) - want).max() <= 1, context
        elif want.dtype.kind in "OS":
            assert got.tolist() == np.char.decode(want.astype(bytes)).tolist(), context
        else:
            assert_close([got], [want], context)


@pytest.mark.parametrize("name", CASES)
def test_case(name, tmp_path):
    case = CASES[name]
    m = case.model()
    graph = irgraph.load(path := m.save(tmp_path))
    later = ([m.random(x.shape, x.dtype.name) for x in m.feeds] for _ in range(1, case.calls))
    calls = [m.feeds, *later]
    has_references = has_reference_kernels(read_model(path))
    kernels = "BUILTIN_REF" if has_references else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    expected = list(map(interpreter(m.content(), kernels), calls))
    for target in TARGETS:
        if target in case.refused_by:
            with pytest.raises(irgraph.UnsupportedError):
                irgraph.compile(graph, target)
            continue
        is_numpy = target == "numpy"
        run = partial(irgraph.evaluate, graph) if is_numpy else irgraph.compile(graph, target).run
        found = calls_in_a_row(run, calls, len(m.graph.outputs))
        for got, want in zip(found, expected, strict=True):
            assert_agree(got, want, m, target)
