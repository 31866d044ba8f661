"""The arithmetic of sliding windows, shared by convolution and pooling."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import field
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from irgraph.ir import dims
from irgraph.ir.axes import channels_first, channels_last, permutation_between, spatial_axes
from irgraph.ir.dims import Dim, Shape
from irgraph.ir.op import STEP_WORK, Op, result_types
from irgraph.ir.types import Array, TensorType
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value

Pads: TypeAlias = tuple[tuple[int, int], ...]
"""(before, after) for each spatial axis."""

Padding: TypeAlias = Pads | Literal["same", "valid"]
"""Explicit pads; TensorFlow's "same", which depends on the input's size; or none at all."""


@record
class Window:
    """How a kernel slides along one axis."""

    kernel: int
    stride: int = 1
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def output_size(self, size: Dim, pads: tuple[Dim, Dim]) -> Dim:
        return (size + pads[0] + pads[1] - self.span) // self.stride + 1

    def same_pads(self, size: Dim) -> tuple[Dim, Dim]:
        """TensorFlow's pads, which give ceil(size / stride) outputs. The odd cell goes last."""
        total = self.span - 1 - (size - 1) % self.stride
        if self.span < self.stride:
            total = dims.maximum(total, 0)
        return total // 2, total - total // 2

    def fixed_same_pads(self, size: Dim) -> tuple[int, int] | None:
        """Pads that equal "same" whatever the free sizes turn out to be, if there are any."""
        before, after = self.same_pads(size)
        if isinstance(before, int) and isinstance(after, int):
            return before, after
        # Cells that no window reaches do no harm, so only the leading pad has to be constant.
        most, least = self.span - 1, max(self.span - self.stride, 0)
        return (most // 2, most - most // 2) if most // 2 == least // 2 else None


_shared_window = lru_cache(1 << 8)(Window)


def windows_of(*attributes: Sequence[int]) -> tuple[Window, ...]:
    """From the kernel, the strides and the dilations."""
    return tuple(map(_shared_window, *attributes))


@record
class Spatial(Op, abstract=True):
    """An op on a batch of sequences, images or volumes, with channels first or last.

    `layout` is the order of x and of the result. Attributes list the spatial axes outermost first.
    """

    x: Value
    layout: str = field(kw_only=True)

    def required_axes(self) -> dict[str, str]:
        return {"x": self.layout}

    @property
    def channels(self) -> Dim:
        return self.x.shape[self.layout.index("C")]

    @property
    def spatial_shape(self) -> Shape:
        return tuple(self.x.shape[axis] for axis in spatial_axes(self.layout))

    def _check_layout(self) -> None:
        orders = channels_first(self.x.rank), channels_last(self.x.rank)
        self.require(self.layout in orders, f"the layout must be {' or '.join(orders)}")

    def _result_type(self, channels: Dim, spatial: Sequence[Dim]) -> TensorType:
        sizes = dict(zip(spatial_axes(self.layout), spatial, strict=True))
        return self.x.type.with_axes(self.layout).with_sizes(
            sizes | {self.layout.index("C"): channels}
        )

    def _to_channels_last(self, array: Array) -> Array:
        return array.transpose(permutation_between(self.layout, channels_last(array.ndim)))

    def _from_channels_last(self, array: Array) -> Array:
        return array.transpose(permutation_between(channels_last(array.ndim), self.layout))


@record(kw_only=True)
class Sliding(Spatial, abstract=True):
    """An op that reads a window for each output position."""

    strides: tuple[int, ...]
    pads: Padding = "valid"

    @property
    def windows(self) -> tuple[Window, ...]:
        raise NotImplementedError

    def pads_for(self, sizes: Sequence[Dim]) -> tuple[tuple[Dim, Dim], ...]:
        """The (before, after) cells on each spatial axis of an input of these sizes."""
        if self.pads == "same":
            return tuple(map(Window.same_pads, self.windows, sizes))
        return ((0, 0),) * len(sizes) if self.pads == "valid" else self.pads

    def work(self) -> Dim:
        pads = self.pads_for(self.spatial_shape)
        padded = (size + sum(pair) for size, pair in zip(self.spatial_shape, pads, strict=True))
        positions = self.x.shape[0] * dims.product(padded)
        cells = result_types(self)[0].size + positions * self.channels
        taps = dims.product(window.kernel for window in self.windows)
        return taps * (STEP_WORK + cells) + self.multiply_adds()

    def _check_windows(self, *attributes: tuple[int, ...]) -> None:
        self._check_layout()
        self.require(self.x.dtype.is_float, "x must hold floats")
        count = self.x.rank - 2
        fits = all(
            len(numbers) == count and min(numbers) > 0 for numbers in (self.strides, *attributes)
        )
        self.require(fits, f"kernel, strides and dilations each need {count} positive numbers")
        if isinstance(self.pads, str):
            self.require(self.pads in ("same", "valid"), f"there is no padding {self.pads!r}")
        else:
            pairs = [len(pair) == 2 and min(pair) >= 0 for pair in self.pads]
            self.require(pairs == [True] * count, f"pads needs {count} pairs, none negative")

    def _output_sizes(self) -> list[Dim]:
        sizes = self.spatial_shape
        if self.pads == "same":
            self.require(0 not in sizes, "a spatial axis is empty")
            return [dims.ceil_div(n, w.stride) for n, w in zip(sizes, self.windows, strict=True)]
        outputs = list(map(Window.output_size, self.windows, sizes, self.pads_for(sizes)))
        fits = not any(dims.always_at_most(size, 0) for size in outputs)
        self.require(fits, "the window is larger than the input")
        return outputs

    def _taps(self, x: Array, fill: float) -> Iterator[tuple[tuple[int, ...], Array]]:
        """For each kernel position, the cells of channels-last x that it meets."""
        pads = np.array([(0, 0), *self.pads_for(x.shape[1:-1]), (0, 0)])
        padded = np.pad(x, pads, constant_values=fill)
        for position in itertools.product(*(range(window.kernel) for window in self.windows)):
            cells = (
                slice(tap * w.dilation, size - w.span + 1 + tap * w.dilation, w.stride)
                for tap, w, size in zip(position, self.windows, padded.shape[1:-1], strict=True)
            )
            yield position, padded[(slice(None), *cells)]
