"""Each op against TensorFlow, on every target."""

import pytest

import irgraph
from tests.support.numerics import TARGETS, check_targets
from tests.support.tf_cases import CASES
from tests.support.tf_tracing import trace


@pytest.mark.parametrize("sizes", ["fixed", "free"])
@pytest.mark.parametrize("name", CASES)
def test_op_matches_tensorflow(name, sizes):
    case = CASES[name]
    traced = trace(case.function, case.inputs, free=sizes == "free")
    assert traced.op_types.issuperset(case.ops)
    check_targets(traced.graph_def, traced.samples, without=case.refused_by, **traced.options)
    for target in set(case.refused_by) & set(TARGETS):
        with pytest.raises(irgraph.UnsupportedError):
            irgraph.compile(traced.graph_def, target, **traced.options)
