"""A small graph for every TensorFlow op that has a converter."""

from tests.support.tf_cases import (
    arithmetic,
    assorted,
    grouping,
    images,
    layers,
    movement,
    signals,
    strings,
)

_MODULES = (arithmetic, assorted, grouping, images, layers, movement, signals, strings)
CASES = {case.name: case for module in _MODULES for case in module.TABLE}
