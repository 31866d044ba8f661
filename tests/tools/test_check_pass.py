import pytest

from irgraph import PassError, Rewriter, ops, rule
from irgraph.testing import check_pass


def graph(statements, result="%y"):
    return f"graph(%x: f32[n,3], %z: f32[n,3]) {{ {statements} return {result} }}"


@rule
def square_by_mul(op: ops.Pow, b: Rewriter):
    return b.mul(op.x, op.x) if ops.constant_scalar(op.y) == 2 else None


@rule
def div_to_mul(op: ops.Div, b: Rewriter):
    return b.mul(op.x, b.div(1.0, op.y)) if ops.all_constant(op.y) else None


@rule
def drop_relu(op: ops.Relu, b: Rewriter):
    return op.x


@rule
def mean_of_two(op: ops.ReduceMean, b: Rewriter):
    return b.div(b.emit(ops.ReduceSum(op.x, op.axes)), 2.0)


@rule
def wrong_type(op: ops.Relu, b: Rewriter):
    return b.transpose(op.x, [1, 0, 2][: op.x.rank - 1])


SQUARE = graph("%two = constant(2.0) %y = pow(%x, %two)")
DIVIDE = graph("%c = constant([2.0, 4, 3]) %y = div(%x, %c)")


def test_names_and_the_order_of_independent_nodes_do_not_count():
    before = graph("%two = constant(2.0) %a = pow(%x, %two) %b = neg(%z) %y = sub(%a, %b)")
    after = graph("%0 = neg(%z) %1 = mul(%x, %x) %2 = sub(%1, %0)", "%2")
    assert check_pass([square_by_mul, "remove-dead-code"], before, after).output_names == ("y",)


@pytest.mark.parametrize("data", ["any", "random", "[0.5, 0.25, 0.3333333]"])
def test_a_constant_matches_by_numbers_or_by_type(data):
    check_pass(div_to_mul, DIVIDE, graph(f"%c: f32[3] = constant({data}) %y = mul(%x, %c)"))


@pytest.mark.parametrize(
    ("passes", "before", "after", "message"),
    [
        (square_by_mul, SQUARE, None, "expected pow"),
        (square_by_mul, SQUARE, graph("%y = mul(%x, %z)"), "expected the input %z"),
        (square_by_mul, SQUARE, graph("%y = mul(%x, %x) %u = neg(%x)"), "expected 2 nodes"),
        (square_by_mul, SQUARE, graph("%y = mul(%x, %x)", "%y, %x"), "number of inputs or outputs"),
        (div_to_mul, DIVIDE, graph("%c = constant([0.5,0.25,0.3]) %y = mul(%x, %c)"), "data"),
        (div_to_mul, DIVIDE, graph("%c: f32[1] = constant(any) %y = mul(%x, %c)"), r"f32\[1\]"),
        ([], graph("%y = elu(%x)"), graph("%y = elu(%x, alpha=2)"), "expected alpha=2.0, found 1"),
        (
            [],
            graph("%a = neg(%x) %b = neg(%x) %y = add(%a, %b)"),
            graph("%a = neg(%x) %y = add(%a, %a)"),
            "once, found it twice",
        ),
        (drop_relu, graph("%y = relu(%x)"), graph("", "%x"), "output y changes"),
        (
            mean_of_two,
            graph("%y = reduce_mean(%x, axes=[0])"),
            graph("%s = reduce_sum(%x, axes=[0]) %c = constant(2.0) %y = div(%s, %c)"),
            r"changes for inputs of shape \[\[3, 3\]",
        ),
        ([], graph("%c = constant(nan) %y = mul(%x, %c)"), None, "all NaN"),
    ],
)
def test_a_difference_fails(passes, before, after, message):
    with pytest.raises(AssertionError, match=message):
        check_pass(passes, before, after)


def test_loop_bodies_are_compared():
    def loop(op):
        body = f"graph(%e: f32[3]) {{ %o = {op}(%e) return %o }}"
        return graph(f"%y = scan(sequences=[%x], body={body})")

    check_pass([], loop("neg"), loop("neg"))
    with pytest.raises(AssertionError, match="expected abs"):
        check_pass([], loop("neg"), loop("abs"))


def test_a_broken_rule_is_named():
    with pytest.raises(PassError, match="rule wrong-type fails at relu"):
        check_pass(wrong_type, graph("%y = relu(%x)"))
