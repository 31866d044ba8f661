"""Every published model, on every real runtime."""

import pytest

import irgraph
from tests.support import corpus
from tests.support.numerics import TARGETS, assert_close, check_targets


@pytest.mark.parametrize("name", corpus.cases())
def test_corpus(name):
    case = corpus.load_case(name)
    check_targets(case.model, [(case.inputs, case.expected)], **case.options)


@pytest.mark.parametrize("name", corpus.cases())
def test_corpus_without_optimisation(name):
    case = corpus.load_case(name)
    for target in {"caffe2", "onnx"}.intersection(TARGETS):
        result = irgraph.compile(case.model, target, optimize=False, **case.options)
        assert_close(result.run(*case.inputs), case.expected, target)
