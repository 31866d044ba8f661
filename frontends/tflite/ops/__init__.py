"""The converters. Importing this package registers them."""

from irgraph.errors import UnsupportedError
from irgraph.frontends.tflite.convert.converters import CONVERTERS, Converter
from irgraph.frontends.tflite.ops import (  # noqa: F401
    arithmetic,
    detection,
    flex,
    indexing,
    layers,
    mediapipe,
    movement,
    recurrent,
)


def find_converter(type: str) -> Converter:
    converter = CONVERTERS.get(flex.PREFIX if type.startswith(flex.PREFIX) else type)
    if converter is None:
        raise UnsupportedError(f"the operator {type} has no converter")
    return converter
