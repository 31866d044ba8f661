import operator

import pytest
from hypothesis import given, strategies as st

from irgraph import IRError, symbol
from irgraph.ir import dims

h, w, n = map(symbol, "hwn")

# Each tree is computed twice, on symbols and on Python's own integers.
TREES = st.recursive(
    st.sampled_from("hw") | st.integers(-9, 9),
    lambda trees: (
        st.tuples(st.sampled_from(["add", "sub", "mul", "max", "min"]), trees, trees)
        | st.tuples(
            st.sampled_from(["floordiv", "mod"]), trees, st.sampled_from([2, 3, 8, -4, "w"])
        )
    ),
    max_leaves=8,
)


def compute(tree, values, extremes):
    if not isinstance(tree, tuple):
        return values.get(tree, tree)
    name, *operands = tree
    function = extremes.get(name) or getattr(operator, name)
    return function(*(compute(operand, values, extremes) for operand in operands))


@given(TREES, st.integers(1, 40), st.integers(1, 40))
def test_the_normal_form_keeps_the_value_within_its_bounds(tree, height, width):
    values = {"h": height, "w": width}
    size = compute(tree, {"h": h, "w": w}, {"max": dims.maximum, "min": dims.minimum})
    expected = compute(tree, values, {"max": max, "min": min})
    assert dims.substitute(size, values) == expected
    low, high = dims.bounds(size)
    assert low <= expected <= high


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (dims.ceil_div(dims.ceil_div(h, 2), 2), dims.ceil_div(h, 4)),
        ((h + 2 - 3) // 2 + 1, dims.ceil_div(h, 2)),
        ((4 * h + 2) // 2, 2 * h + 1),
        ((h + -h % 3) % 3, 0),
        (n * (h - 2) * (w + 1) * 8 // (n * 8), (h - 2) * (w + 1)),
        (n * (h - 2) * w // (h - 2), n * w),
        (dims.maximum(h, h - 1, 1), h),
        (dims.minimum(h, 1), 1),
        (dims.maximum(dims.maximum(h, w), h), dims.maximum(w, h)),
    ],
)
def test_sizes_that_are_equal_compare_equal(left, right):
    assert left == right


def test_a_remainder_is_bounded():
    assert dims.bounds(h % 8) == (0, 7)
    assert dims.bounds(2 - (h + 3) // 2 % 2) == (1, 2)
    assert dims.always_at_most(h - h % 8, h)


def test_a_data_dependent_size_may_be_zero():
    assert dims.always_at_most(1, h)
    assert not dims.always_at_most(1, symbol("$kept"))


def test_unify_prefers_what_is_known_and_rejects_what_cannot_be():
    assert dims.unify(h, 7) == 7
    assert dims.unify(2 * dims.ceil_div(h, 2), h) == h
    with pytest.raises(IRError, match="differ"):
        dims.unify(h, h + 1)


def test_either_free_size_may_be_the_one_that_broadcasts():
    size = dims.broadcast(h, w)
    assert dims.substitute(size, {"h": 1, "w": 5}) == dims.substitute(size, {"h": 5, "w": 1}) == 5
