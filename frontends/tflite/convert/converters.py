"""The table of converters. Each is `function(op, b, *inputs)`, with None for an omitted input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeAlias, TypeVar

from irgraph.frontends.tflite.convert.operation import Complex
from irgraph.ir.graph import Value

Function: TypeAlias = Callable[..., Value | Complex | Sequence[Value | Complex]]
_FunctionT = TypeVar("_FunctionT", bound=Function)


class Levels(Enum):
    """What TFLite's kernel makes of quantised tensors."""

    REAL = auto()
    """Each stands for real numbers on its own grid."""
    SHARED = auto()
    """It copies or averages levels, so all tensors count as lying on the first one's grid."""
    STORED = auto()
    """They are plain integers."""


class Converter(NamedTuple):
    function: Function
    levels: Levels
    linear: bool
    """Whether it may run on the two parts of a complex tensor in turn."""
    complex: bool
    """Whether it takes complex tensors as they are."""
    layer: tuple[int, ...]
    """The positions of its data and weights, and of a bias that counts in their scales' product."""


CONVERTERS: dict[str, Converter] = {}


def converts(
    *types: str,
    levels: Levels = Levels.REAL,
    linear: bool = False,
    complex: bool = False,
    layer: tuple[int, ...] = (),
) -> Callable[[_FunctionT], _FunctionT]:
    """A converter gives the operator's outputs, then the next value of each variable input."""

    def register(function: _FunctionT) -> _FunctionT:
        CONVERTERS.update(dict.fromkeys(types, Converter(function, levels, linear, complex, layer)))
        return function

    return register


def moves(*types: str) -> Callable[[_FunctionT], _FunctionT]:
    """For operators that only copy elements."""
    return converts(*types, levels=Levels.SHARED, linear=True)
