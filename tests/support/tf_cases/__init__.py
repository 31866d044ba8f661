"""A small graph for every TensorFlow op that has a converter."""

from tests.support.tf_cases import arithmetic, images, layers, movement, signals

CASES = {
    case.name: case
    for module in (arithmetic, images, layers, movement, signals)
    for case in module.TABLE
}
