"""The table of every op, on the real Caffe2."""

import pytest

import irgraph
from tests.support.numerics import assert_close
from tests.support.op_cases import CASES

REFUSED = {
    "f16": "cannot compute with float16",
    "fourier": "no fourier operator",
}


def refusal(name):
    return next((reason for part, reason in REFUSED.items() if part in name), None)


@pytest.mark.parametrize("name", [name for name in CASES if not refusal(name)])
def test_op(name):
    samples = CASES[name].samples() + CASES[name].empty_samples()
    for optimize in (True, False):
        result = irgraph.compile(CASES[name].graph(), "caffe2", optimize=optimize)
        for inputs, expected in samples:
            assert_close(result.run(*inputs), expected, f"optimize={optimize}")


@pytest.mark.parametrize("name", [name for name in CASES if refusal(name)])
def test_refusal_names_the_layer(name):
    with pytest.raises(irgraph.UnsupportedError, match=f"{name}: Caffe2 .*{refusal(name)}"):
        irgraph.compile(CASES[name].graph(), "caffe2")
