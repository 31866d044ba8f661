"""The formulas that live once, checked by brute force."""

from itertools import product

import numpy as np
import pytest

from irgraph import symbol
from irgraph.backends.common.reshaping import copy_and_infer, unit_axes
from irgraph.ir.dims import substitute
from irgraph.ops.movement import slice_extent
from irgraph.ops.windows import Window

h, n = symbol("h"), symbol("n")
WINDOWS = [Window(*numbers) for numbers in product(range(1, 6), range(1, 5), range(1, 4))]


def first_cells(window, size, pads):
    return list(range(-pads[0], size + pads[1] - window.span + 1, window.stride))


def test_same_pads_follow_tensorflows_documented_rule():
    for window, size in product(WINDOWS, range(1, 14)):
        outputs = -(-size // window.stride)
        total = max((outputs - 1) * window.stride + window.span - size, 0)
        assert window.same_pads(size) == (total // 2, total - total // 2)
        assert window.output_size(size, window.same_pads(size)) == outputs
        free = tuple(substitute(pad, {"h": size}) for pad in window.same_pads(h))
        assert free == window.same_pads(size)


def test_fixed_pads_are_offered_exactly_when_they_serve_every_size():
    for window in WINDOWS:
        placements = {
            size: first_cells(window, size, window.same_pads(size)) for size in range(1, 14)
        }
        if pads := window.fixed_same_pads(h):
            assert all(first_cells(window, size, pads) == placements[size] for size in placements)
        else:
            assert len({cells[0] for cells in placements.values()}) > 1


def test_slice_extent_is_pythons():
    bounds = [None, *range(-7, 8)]
    for start, stop, step in product(bounds, bounds, (-3, -1, 1, 2)):
        first, count = slice_extent(h, start, stop, step)
        for size in range(1, 6):
            taken = range(size)[start:stop:step]
            assert substitute(count, {"h": size}) == len(taken)
            assert not taken or substitute(first, {"h": size}) == taken[0]


def test_unit_axes_squeeze_and_insert_to_the_target():
    shapes = [shape for rank in range(5) for shape in product((1, 2, 3), repeat=rank)]
    for source, target in product(shapes, shapes):
        if (axes := unit_axes(source, target)) is not None:
            assert np.expand_dims(np.zeros(source).squeeze(axes[0]), axes[1]).shape == target


@pytest.mark.parametrize(
    ("source", "target", "spelled"),
    [
        ((n, 2, 3), (n, 6), (0, 6)),
        ((n, h, 4), (n * h, 4), (-1, 4)),
        ((n, h, 4), (n, h, 2, 2), (0, 0, 2, 2)),
        ((n * h, 4), (n, h, 4), None),
        ((0, 4), (4, 0), None),
    ],
)
def test_copy_and_infer(source, target, spelled):
    assert copy_and_infer(source, target) == spelled
