"""Our files do not lean on what only ONNX Runtime does."""

import re

import pytest

import irgraph
from tests.backends.other_runtimes import verdict
from tests.support.op_cases import CASES


@pytest.mark.parametrize(
    "name", [name for name in CASES if re.match("(rnn|gru|lstm).*masked", name)]
)
def test_masks_are_right_where_sequence_lengths_are_ignored(name):
    model = irgraph.compile(CASES[name].graph(), "onnx").model
    assert verdict("reference", model, CASES[name].samples()) == ("right", "")
