"""A free size may be 0. Each target's test of the op cases also runs them on an empty batch."""

import re

import numpy as np
import pytest

import irgraph
from irgraph import parse
from tests.support.numerics import check_targets
from tests.support.op_cases import CASES

WITHOUT_STEPS = r"scan.*|reduce_(sum|min)|scatter_max_f32|top_k_all|maximum|group_norm_1d_NTC"
RECURRENT = r"(rnn|gru|lstm)(|_states_reverse|_states_masked|_bidirectional)"


@pytest.mark.parametrize(
    "name", [name for name in CASES if re.fullmatch(f"{WITHOUT_STEPS}|{RECURRENT}", name)]
)
def test_an_empty_sequence(name):
    (sample,) = CASES[name].empty_samples("t")
    # PyTorch's recurrent layers raise an error, as Keras's do.
    without = ["pytorch"] if re.fullmatch(RECURRENT, name) else []
    check_targets(CASES[name].graph(), [sample], without=without)


def test_the_mean_and_the_greatest_of_nothing():
    graph = parse("""graph(%x: f32[n,t,3]) {
      %mean = reduce_mean(%x, axes=[1]) %top = reduce_max(%x, axes=[1]) return %mean, %top }""")
    expected = [np.full((2, 1, 3), number, "f") for number in (np.nan, -np.inf)]
    check_targets(graph, [([np.zeros((2, 0, 3), "f")], expected)])


def test_an_empty_table_and_a_fixed_empty_axis():
    graph = parse("""graph(%x: f32[n,3], %i: i64[m,2], %z: f32[0,4,3]) {
      %rows = gather(%x, %i) %flat = reshape(%z, shape=[0,3]) return %rows, %flat }""")
    inputs = [np.zeros((0, 3), "f"), np.zeros((0, 2), np.int64), np.zeros((0, 4, 3), "f")]
    check_targets(graph, [(inputs, [np.zeros((0, 2, 3), "f"), np.zeros((0, 3), "f")])])


def test_guards_survive_in_the_graph_and_in_its_text():
    graph = irgraph.Graph()
    x = graph.add_input("x", irgraph.TensorType(irgraph.DType.F32, [irgraph.symbol("n")]))
    b = irgraph.Builder(graph)
    n = b.sizes(x.shape[0], irgraph.DType.I32)
    guards = [
        b.maximum(n, 1),
        b.minimum(n, 1),
        b.maximum(b.sub(n, 1), 0),
        b.less(0, n),
        b.equal(n, 0),
    ]
    graph.set_outputs({f"y{index}": guard for index, guard in enumerate(guards)})
    samples = [
        ([np.ones(n, "f")], [*np.int32([max(n, 1), min(n, 1), max(n - 1, 0)]), n > 0, n == 0])
        for n in (0, 1, 3)
    ]
    check_targets(graph, samples)
    check_targets(parse(str(graph)), samples)
