"""A free size may be 0."""

import re

import numpy as np
import pytest

import irgraph
from irgraph import parse
from tests.support.numerics import check_targets
from tests.support.op_cases import CASES

FAMILIES = r"(rnn|gru|lstm)(_fixed.*|_states_masked.*|_bidirectional)|reshape_(f32|swap)|gather_f32"


@pytest.mark.parametrize("name", [name for name in CASES if re.fullmatch(FAMILIES, name)])
def test_an_empty_batch(name):
    graph, (inputs, _) = CASES[name].graph(), CASES[name].samples()[0]
    cuts = (tuple(slice(0 if str(n) == "n" else None) for n in x.shape) for x in graph.inputs)
    empty = [np.asarray(array[cut]) for array, cut in zip(inputs, cuts, strict=True)]
    check_targets(graph, [(empty, irgraph.evaluate(graph, *empty))])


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
