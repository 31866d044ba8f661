"""Building branches and loops, and the form that state has in the IR."""

import runpy

import numpy as np
import onnxruntime
import pytest

import irgraph
from irgraph import Builder, DType, Graph, TensorType, ops
from irgraph.ir import dims
from irgraph.transform.dead_code import remove_dead_code
from tests.support.numerics import assert_close, check_targets
from tests.support.op_cases import CASES

N = dims.symbol("n")
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def built(make):
    graph = Graph()
    x = graph.add_input("x", TensorType(DType.F32, (N, 3)))
    flag = graph.add_input("flag", TensorType(DType.BOOL, ()))
    graph.set_outputs({f"y{i}": y for i, y in enumerate(make(Builder(graph), x, flag))})
    remove_dead_code(graph)
    irgraph.check_graph(graph)
    return graph


def sole(graph, kind):
    (op,) = (node.op for node in graph if isinstance(node.op, kind))
    return op


def test_only_the_sizes_that_change_become_symbols_and_twins_share_one():
    rows, scores, _, kept = sole(CASES["while_growing"].graph(), ops.While).shapes[1:]
    assert rows == (scores[0], 3)
    assert str(scores[0]).startswith("$")
    assert kept == (N, 3)


def test_sizes_that_start_alike_and_change_apart_get_a_symbol_each():
    def make(b, x, flag):
        def step(body, states):
            count, once, twice = states
            return [body.add(count, 1), body.concat([once, x], 0), body.concat([twice, twice], 0)]

        return b.while_loop(lambda t, s: t.less(s[0], 2), step, [b.constant(0), x, x])[1:]

    check_targets(built(make), [([X, True], [np.tile(X, (3, 1)), np.tile(X, (4, 1))])])


def test_what_no_result_needs_is_trimmed_but_a_state_that_gives_a_size_stays():
    def make(b, x, flag):
        def step(body, states):
            rows, _, unused = states
            return [body.concat([rows, x], 0), body.sizes(rows.shape[0]), body.mul(unused, 2)]

        start = [x, b.constant(0, DType.I64), x]
        count = b.while_loop(lambda t, s: t.less(s[1], 5), step, start)[1]
        return b.cond(flag, lambda t: [count, t.mul(x, x)], lambda e: [e.add(count, 1), x])[:1]

    graph = built(make)
    assert len(sole(graph, ops.While).states) == 2
    assert "mul" not in graph.count_ops()
    check_targets(graph, [([X, flag], [np.int64(7 - flag)]) for flag in (True, False)])


def test_a_branch_guards_a_division_by_a_size():
    def make(b, x, flag):
        count = b.bind_size(b.cast(flag, DType.I64))
        return b.cond(flag, lambda t: [t.sizes(7 * N // count)], lambda e: [e.sizes(-1)])

    check_targets(built(make), [([X, True], [np.int64(14)]), ([X, False], [np.int64(-1)])])


def test_a_known_condition_leaves_no_op():
    graph = built(lambda b, x, _: b.cond(b.less(-1, b.sizes(N)), lambda t: [x], lambda e: []))
    assert not graph.count_ops()


@pytest.mark.parametrize("rows", [2, 3])
def test_sizes_that_are_given_later_decide_a_branch(rows, tmp_path):
    def make(b, x, flag):
        def doubled(body):
            return [body.concat([x, x], 0)]

        (y,) = b.cond(b.less(2, b.sizes(N)), doubled, lambda e: [e.mul(x, 3)])
        return [b.reshape(y, [y.type.size])]

    irgraph.save_ir(built(make), tmp_path / "model.ir")
    x = np.resize(X, (rows, 3))
    expected = (np.tile(x, (2, 1)) if rows > 2 else x * 3).ravel()
    sizes = {"x": [rows, 3], "flag": []}
    results = check_targets(tmp_path / "model.ir", [([x, True], [expected])], inputs=sizes)
    assert not any(result.graph.count_ops()["if"] for result in results.values())


def test_an_endless_loop_on_constants_compiles():
    def make(b, x, flag):
        start = [b.constant(1.0)]
        return b.while_loop(lambda t, s: t.less(0, s[0]), lambda t, s: [t.add(s[0], 1)], start)

    assert irgraph.compile(built(make), "onnx").graph.count_ops()["while"] == 1


@pytest.mark.parametrize(
    "change", [lambda b, x: b.cast(x, DType.I32), lambda b, x: b.index(x, 0, 0)]
)
def test_a_change_of_rank_or_dtype_is_refused(change):
    with pytest.raises(irgraph.UnsupportedError, match="one branch gives"):
        built(lambda b, x, flag: b.cond(flag, lambda t: [x], lambda e: [change(e, x)]))
    with pytest.raises(irgraph.UnsupportedError, match="a loop variable changes"):
        built(lambda b, x, flag: b.while_loop(lambda *_: flag, lambda t, s: [change(t, *s)], [x]))


def test_nesting_that_no_runtime_could_load_is_refused():
    def nested(b, x, flag, depth):
        if depth == 0:
            return [b.add(x, 1)]
        return b.cond(flag, lambda t: nested(t, x, flag, depth - 1), lambda e: [e.mul(x, 2)])

    check_targets(built(lambda *given: nested(*given, 30)), [([X, True], [X + 1])])
    with pytest.raises(irgraph.UnsupportedError, match="at most 30 branches and loops"):
        irgraph.compile(built(lambda *given: nested(*given, 31)), "onnx")


ACCUMULATE = """
graph accumulate(%x: f32[1,2,3], %total: f32[1,2,3]) {
  state %total = [1,2,3,4,5,6] then next_total
  %sum = add(%total, %x)
  %y = mul(%sum, %x)
  return %y, next_total=%sum
}
"""
START, STEP = X[None] + 1, X[None]
FIRST_CALL = [(START + STEP) * STEP, START + STEP]


def test_a_state_that_is_left_out_has_its_initial_value():
    graph = irgraph.parse(str(irgraph.parse(ACCUMULATE)))
    later = [2 * STEP * STEP, 2 * STEP]
    samples = [([STEP], FIRST_CALL), ([{"x": STEP}], FIRST_CALL), ([STEP, STEP], later)]
    for result in check_targets(graph, samples).values():
        assert_close([result.initial_state["total"]], [START])


def test_the_saved_files_hold_the_initial_state(tmp_path):
    graph = irgraph.parse(ACCUMULATE)
    irgraph.compile(graph, "onnx").save(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_close(session.run(None, {"x": STEP}), FIRST_CALL)
    (fill,) = (op for op in irgraph.compile(graph, "caffe2").init_net.op if "total" in op.output)
    assert list(fill.arg[1].floats) == START.ravel().tolist()
    irgraph.compile(graph, "pytorch").save(tmp_path / "torch")
    module = runpy.run_path(str(tmp_path / "torch" / "model.py"))
    assert module["STATE_NAMES"] == ["total"]
    assert_close([state.numpy() for state in module["initial_state"]()], [START])


def test_a_state_follows_its_input_to_channels_first():
    result = irgraph.compile(irgraph.parse(ACCUMULATE), "onnx", io_layout="channels_first")
    assert_close(result.run(STEP.swapaxes(1, 2)), [y.swapaxes(1, 2) for y in FIRST_CALL])


def test_a_state_without_its_output_does_not_parse():
    with pytest.raises(irgraph.ParseError, match="the output other"):
        irgraph.parse(ACCUMULATE.replace("then next_total", "then other"))
