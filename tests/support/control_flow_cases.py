"""The op cases with a branch or a loop that the data decide."""

from functools import partial

from irgraph import DType, ops
from tests.support.op_cases import N, case


def _total(b, x):
    return b.reduce(ops.ReduceSum, x, range(x.rank))


def _branches(b, x, y, *, flipped):
    """The two samples take different branches, since n is 2 in one and 3 in the other."""
    weight = b.weight(3, 4)

    def wide(body):
        joined = body.concat([x, y], 0)
        return [body.emit(ops.Dense(joined, weight)), joined, y, body.sizes(N)]

    def kept(body):
        count = body.bind_size(body.cast(body.less(0, _total(body, x)), DType.I64))
        return [body.full((count, 4), 2.0), body.narrow(x, 0, 0, count), y, body.constant(7)]

    first, *others = b.cond(b.equal(b.sizes(N), 2 + flipped), wide, kept)
    return [b.reshape(first, (first.shape[0], 2, 2)), *others]


def _growing(b, x, limit):
    def step(body, states):
        count, rows, scores, one, other = states
        row = body.mul(x, body.cast(count, DType.F32))
        longer = body.concat([scores, body.reduce(ops.ReduceMax, row, [1])], 0)
        return [body.add(count, 1), body.concat([rows, row], 0), longer, other, body.add(one, x)]

    start = [b.constant(0, DType.I32), b.full((0, 3), 0), b.full((0,), 0), x, b.mul(x, 3)]
    _, rows, scores, *swapped = b.while_loop(lambda t, s: t.less(s[0], limit), step, start)
    return [b.mul(rows, b.expand_dims(scores, 1)), *swapped]


def _nested_loops(b, x):
    def halve(body, states):
        return body.cond(
            body.less(4, _total(body, states[0])),
            lambda branch: [branch.mul(states[0], 0.25)],
            lambda branch: [branch.sub(states[0], branch.reduce(ops.ReduceMin, x, [0]))],
        )

    def shorten(body, states):
        rest, total = states
        (small,) = body.while_loop(lambda t, s: t.less(1, _total(t, s[0])), halve, [rest])
        return [body.slice(rest, 0, 1), body.add(total, _total(body, small))]

    def has_rows(body, states):
        return body.less(0, body.sizes(states[0].shape[0]))

    return b.while_loop(has_rows, shorten, [x, b.constant(0.0)])


for name, flipped in (("if", False), ("if_flipped", True)):
    case(name, partial(_branches, flipped=flipped), "f32[n,3]", "f32[t,3]")
case("while_growing", _growing, "f32[n,3]", "i32[] 2:5")
case("while_no_turn", _growing, "f32[n,3]", "i32[] -3:0")
case("while_nested", _nested_loops, "f32[t] 0.5:3")
