from irgraph import check_graph
from irgraph.ir.op import OPS
from tests.support.op_cases import CASES, SCARCE_CASES

ALL_CASES = [*CASES.values(), *SCARCE_CASES]


def test_every_op_has_a_case():
    covered = {name for case in ALL_CASES for name in case.graph().count_ops()}
    built_in = {name for name, kind in OPS.items() if kind.__module__.startswith("irgraph.")}
    assert built_in - covered == set()


def test_every_case_is_well_formed_and_evaluates():
    for case in ALL_CASES:
        check_graph(case.graph())
        assert all(expected for _, expected in case.samples()), case.name
