"""A layer's settings and parameters, checked, as its converter asks for them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from irgraph.errors import ModelError
from irgraph.frontends.matconvnet.network import Layer
from irgraph.frontends.matconvnet.values import Opaque, as_float32, is_empty
from irgraph.ir.graph import Value
from irgraph.ir.tensors import Tensor
from irgraph.ops.windows import Pads
from irgraph.transform.builder import Builder

MAX_SETTING = 1 << 16
"""The largest pad, stride or window."""


def four_sizes(tensor: Tensor) -> tuple[int, ...]:
    """MATLAB drops trailing unit dimensions, so a single filter has three or even two."""
    if math.prod(tensor.shape[4:]) != 1:
        raise ModelError(f"a parameter has more than four dimensions: {list(tensor.shape)}")
    return (*tensor.shape, 1, 1, 1, 1)[:4]


@dataclass(frozen=True)
class LayerContext:
    layer: Layer
    b: Builder
    inputs: Sequence[Value]
    constants: dict[tuple[str, tuple[int, ...]], Value]
    """The parameters of the whole network so far, so that a shared one is one value."""

    @property
    def x(self) -> Value:
        if len(self.inputs) != 1:
            raise ModelError(f"it must have one input, not {len(self.inputs)}")
        return self.inputs[0]

    def numbers(self, field: str, default: Sequence[float], *counts: int) -> list[float]:
        """A numeric setting with one of these lengths."""
        value = self.layer.settings.get(field)
        if is_empty(value):
            return list(default)
        if not isinstance(value, Tensor) or value.size not in counts:
            raise ModelError(f"{field} must hold {' or '.join(map(str, counts))} numbers")
        numbers = value.load().reshape(-1, order="F")
        if not np.isfinite(numbers).all():
            raise ModelError(f"{field} must be finite")
        return [float(number) for number in numbers]

    def number(self, field: str, default: float) -> float:
        return self.numbers(field, [default], 1)[0]

    def integers(self, field: str, default: int, *counts: int, least: int = 1) -> list[int]:
        numbers = self.numbers(field, [default], *counts)
        if not all(float(n).is_integer() and least <= n <= MAX_SETTING for n in numbers):
            raise ModelError(f"{field} must hold whole numbers from {least} to {MAX_SETTING}")
        return [int(number) for number in numbers]

    def pair(self, field: str, default: int = 1, least: int = 1) -> tuple[int, int]:
        """A scalar, or [y x]."""
        numbers = self.integers(field, default, 1, 2, least=least)
        return numbers[0], numbers[-1]

    def borders(self, field: str) -> Pads:
        """A scalar, [y x], or [top bottom left right]."""
        numbers = self.integers(field, 0, 1, 2, 4, least=0)
        top, bottom, left, right = (n for n in numbers for _ in range(4 // len(numbers)))
        return (top, bottom), (left, right)

    def stored(self, index: int) -> Tensor | None:
        """A parameter as the file has it; None if it is absent or empty."""
        if index >= len(self.layer.parameters):
            return None
        name, value = self.layer.parameters[index]
        if isinstance(value, Opaque):
            raise ModelError(
                f"{name} is a MATLAB {value.kind}; if it is a gpuArray, move the model to the CPU "
                "in MATLAB and save it again"
            )
        if is_empty(value):
            return None
        if not isinstance(value, Tensor):
            raise ModelError(f"{name} must hold numbers")
        return value

    def required(self, index: int, what: str) -> Tensor:
        tensor = self.stored(index)
        if tensor is None:
            raise ModelError(f"its {what} are missing or empty; save the model with its weights")
        return tensor

    def weight(self, index: int, tensor: Tensor, shape: tuple[int, ...]) -> Value:
        name = self.layer.parameters[index][0]
        if (name, shape) not in self.constants:
            self.constants[name, shape] = self.b.constant(as_float32(tensor, shape), weight=name)
        return self.constants[name, shape]

    def array(self, index: int, what: str) -> Value:
        """A parameter with four axes."""
        tensor = self.required(index, what)
        return self.weight(index, tensor, four_sizes(tensor))

    def vector(self, index: int) -> Value | None:
        tensor = self.stored(index)
        return None if tensor is None else self.weight(index, tensor, (tensor.size,))
