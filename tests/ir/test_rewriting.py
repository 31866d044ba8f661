from dataclasses import dataclass

import pytest

import irgraph
from irgraph import NCHW, NHWC, Builder, DType, Graph, PassError, Pipeline, TensorType, ops, rule


def chain(*kinds):
    graph = Graph()
    b = Builder(graph, origin=irgraph.Origin("layer"))
    value = graph.add_input("x", TensorType(DType.F32, (2, 3, 3, 3), NHWC))
    for kind in kinds:
        value = b.emit(kind(value))
    graph.set_outputs({"y": value})
    return graph


@rule
def cancel_negations(op: ops.Neg, b: Builder):
    """Two negations cancel."""
    inner = op.x.sole_producer(ops.Neg)
    return inner and inner.x


def test_a_long_chain_is_rewritten_with_one_visit_a_node():
    visits = []

    def counted(op: ops.Neg, b: Builder):
        visits.append(op)
        return cancel_negations(op, b)

    graph = chain(*[ops.Neg] * 5001)
    irgraph.rewrite(graph, [counted])
    assert graph.count_ops() == {"neg": 1}
    assert len(visits) == 5001


def test_an_output_is_not_a_sole_use():
    graph = chain(ops.Neg, ops.Neg)
    graph.set_outputs({"inner": next(iter(graph)).result, "y": graph.outputs[0]})
    cancel_negations.run(graph)
    assert len(graph) == 2


def test_what_a_declining_rule_emitted_is_removed():
    def hesitant(op: ops.Neg, b: Builder):
        b.add(op.x, 1)

    graph = chain(ops.Neg)
    irgraph.rewrite(graph, [hesitant])
    assert graph.count_ops() == {"neg": 1}


def restless(op: ops.Neg, b: Builder):
    return b.emit(ops.Neg(op.x))


def raises(op: ops.Neg, b: Builder):
    raise KeyError("oops")


def changes_dtype(op: ops.Neg, b: Builder):
    return b.cast(op.x, DType.I32)


def changes_order(op: ops.Neg, b: Builder):
    return b.reorder(op.x, NHWC, NCHW)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (restless, "never settles"),
        (raises, "KeyError"),
        (changes_dtype, "i32"),
        (changes_order, "C:3,H:3"),
    ],
)
def test_a_faulty_rule_is_named_with_its_node(function, cause):
    with pytest.raises(PassError) as caught:
        Pipeline([rule(function)]).run(chain(ops.Neg))
    for part in (function.__name__.replace("_", "-"), "from layer", cause):
        assert part in str(caught.value)


def test_a_whole_graph_pass_that_breaks_types_is_named():
    class Vandal(irgraph.Pass):
        def run(self, graph):
            graph.outputs[0].type = TensorType(DType.F32, [7])

    with pytest.raises(PassError, match=r"pass vandal: at neg .* from layer"):
        Pipeline([Vandal()]).run(chain(ops.Neg))


def test_a_rule_must_say_which_op_it_wants():
    with pytest.raises(irgraph.UsageError, match="annotate"):
        rule(lambda op, b: None)


@irgraph.register_pass
@dataclass(frozen=True)
class Tunable(irgraph.Pass):
    """Has options."""

    depth: int = 1
    mode: str = "a"

    def run(self, graph):
        graph.metadata["tuned"] = [self.depth, self.mode]


BASE = Pipeline(["simplify", "assign-layout", "remove-dead-code"])


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ("remove-dead-code, simplify", "remove-dead-code,simplify"),
        ("+tunable", "simplify,tunable,assign-layout,remove-dead-code"),
        ("+tunable:before=simplify,-assign-layout", "tunable,simplify,remove-dead-code"),
        ("+tunable{depth=2,mode=b}:after=remove-dead-code", f"{BASE},tunable"),
        ([cancel_negations, "simplify"], "cancel-negations,simplify"),
    ],
)
def test_a_pipeline_is_edited_by_name(spec, names):
    assert str(BASE.edited(spec)) == names


def test_options_reach_the_pass():
    graph = chain(ops.Neg)
    Pipeline(["tunable{depth=2,mode=b}"]).run(graph)
    assert graph.metadata["tuned"] == [2, "b"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("simplfy", "did you mean simplify"),
        ("-tunable", "has no pass 'tunable'"),
        ("+tunable,simplify", "either the whole pipeline"),
        ("tunable{width=2}", "width"),
    ],
)
def test_a_wrong_pass_list_is_a_usage_error(spec, message):
    with pytest.raises(irgraph.UsageError, match=message):
        BASE.edited(spec)


def test_a_wide_op_is_rebuilt_once_however_many_operands_change(monkeypatch):
    graph = irgraph.Graph()
    b = Builder(graph)
    inputs = [
        graph.add_input(f"x{i}", irgraph.TensorType(irgraph.DType.F32, [1])) for i in range(3)
    ]
    parts = [b.emit(ops.Neg(b.emit(ops.Neg(inputs[i % 3])))) for i in range(300)]
    graph.set_outputs({"y": b.concat(parts, 0)})
    rebuilt = []
    original = ops.Concat.map_operands
    monkeypatch.setattr(ops.Concat, "map_operands", lambda *a: rebuilt.append(1) or original(*a))
    cancel_negations.run(graph)
    assert len(rebuilt) == 1
    assert graph.outputs[0].node.op.values == tuple(inputs) * 100
    assert [value.user_count for value in inputs] == [1, 1, 1]
    irgraph.check_graph(graph)
