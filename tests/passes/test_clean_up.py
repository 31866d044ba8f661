from dataclasses import dataclass

import pytest

import irgraph
from irgraph import ops
from irgraph.passes.legalization import Legalize
from irgraph.testing import check_pass


def graph(body, returns="%y"):
    return f"graph(%x: f32[n,3,5]) {{ {body} return y={returns} }}"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "%a = transpose(%x, perm=[1,0,2]) %y = transpose(%a, perm=[0,2,1])",
            "%y = transpose(%x, perm=[1,2,0])",
        ),
        (
            "%a = reshape(%x, shape=[n,15]) %y = reshape(%a, shape=[3*n,5])",
            "%y = reshape(%x, shape=[3*n,5])",
        ),
        ("%k = constant(0.0) %y = maximum(%k, %x)", "%y = relu(%x)"),
        ("%k = constant(0.5) %a = relu(%x) %y = minimum(%a, %k)", "%y = clip(%x, low=0, high=0.5)"),
        ("%a = clip(%x, high=-0.5) %y = relu(%a)", "%y = clip(%x, low=0, high=0)"),
        (
            "%k = constant(2.0) %a = broadcast_to(%k, shape=[n,3,5]) %y = mul(%x, %a)",
            "%k = constant(2.0) %y = mul(%x, %k)",
        ),
        ("%k = constant(2.0) %y = pow(%x, %k)", "%y = mul(%x, %x)"),
        (
            "%k = constant(1.0) %a = div(%x, %k) %b = cast(%a, dtype=f32) %y = neg(%b)",
            "%y = neg(%x)",
        ),
        ("%k = constant(true) %a = abs(%x) %y = where(%k, %a, %x)", "%y = abs(%x)"),
        (
            "%a = pad(%x, pads=[[0,0],[1,0],[0,0]]) %y = pad(%a, pads=[[0,0],[1,2],[0,1]])",
            "%y = pad(%x, pads=[[0,0],[2,2],[0,1]])",
        ),
        ("%k = constant(1.0) %y = div(%k, %x)", None),
        ("%k: f32[2,1,1,1] = constant(0) %y = add(%x, %k)", None),
        ("%y = slice(%x, axes=[1], starts=[none], stops=[none], steps=[-1])", None),
    ],
)
def test_simplify(before, after):
    check_pass("simplify", graph(before), after and graph(after))


def test_constants_and_sizes_fold():
    check_pass(
        "fold-constants",
        graph("""%s = sizes(elements=[n,3], shape=[2])  %a = constant([1,2])  %k = neg(%a)
                 %y = mul(%s, %k)"""),
        graph("%y = sizes(elements=[-n,-6], shape=[2])"),
    )


def test_the_quantisation_of_a_weight_is_not_folded():
    body = """%w: f32[5] = constant(random)
              %q = fake_quant(%w, scale=0.1, zero_point=8, low=0, high=15)  %y = mul(%x, %q)"""
    check_pass("fold-constants", graph(body))


def test_duplicates_merge_but_distinct_weights_do_not():
    check_pass(
        "merge-duplicates",
        graph(
            """%j = constant(2.0) %k = constant(2.0)
            %a = mul(%x, %j) %b = mul(%x, %k) %y = add(%a, %b)"""
        ),
        graph("%k = constant(2.0) %a = mul(%x, %k) %y = add(%a, %a)"),
    )
    weights = '%j = constant(2.0, weight="j") %k = constant(2.0, weight="k")'
    check_pass("merge-duplicates", graph(f"{weights} %a = mul(%x, %j) %y = add(%a, %k)"))


def test_dead_code_goes_but_not_a_size_that_is_used_by_name():
    live = """%k = constant(2) %r = bind_size(%k, symbol="$m") %y = tile(%x, repeats=[1,$m,1])"""
    dead = """%a = relu(%x) %b = neg(%a) %q = bind_size(%k, symbol="$unused")"""
    check_pass("remove-dead-code", graph(f"{live} {dead}"), graph(live))


def test_dropout_goes():
    check_pass("remove-dropout", graph("%y = dropout(%x, rate=0.5)"), graph("", "%x"))


@dataclass(frozen=True)
class Picky(irgraph.Backend):
    def objection(self, op):
        return "too fancy" if isinstance(op, ops.Swish | ops.Softsign | ops.Sin) else None

    def lowerings(self):
        def softsign(op: ops.Softsign, b):
            return b.div(op.x, b.add(b.maximum(op.x, b.emit(ops.Neg(op.x))), 1))

        return [softsign]

    def emit(self, graph):
        raise AssertionError("a refused graph is never emitted")


def test_legalize_prefers_the_backends_rule_to_the_decomposition():
    check_pass(
        Legalize(Picky()),
        graph("%a = swish(%x) %y = softsign(%a)"),
        graph("""%s = sigmoid(%x) %a = mul(%x, %s) %m = neg(%a) %b = maximum(%a, %m)
                 %k = constant(1.0) %c = add(%b, %k) %y = div(%a, %c)"""),
    )


def test_what_cannot_be_lowered_is_refused_by_layer_with_the_targets_that_can(monkeypatch):
    monkeypatch.setitem(irgraph.registry.BACKENDS._registered, "picky", Picky)
    text = graph("%a = sin(%x) from first (Sin) %y = sin(%a) from second (Sin)")
    with pytest.raises(irgraph.UnsupportedError, match=r"These targets can: .*onnx") as caught:
        irgraph.compile(irgraph.parse("irgraph-ir 1\n" + text), "picky")
    assert [refusal.layer for refusal in caught.value.refusals] == ["first (Sin)", "second (Sin)"]
