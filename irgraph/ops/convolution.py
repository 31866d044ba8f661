"""Convolution and pooling, over one to three spatial axes."""

from __future__ import annotations

import itertools
from dataclasses import field
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from irgraph.errors import IRError
from irgraph.ir import dims
from irgraph.ir.axes import permutation_between, spatial_axes, spatial_labels
from irgraph.ir.dims import Dim
from irgraph.ir.op import Env
from irgraph.ir.types import Array, TensorType
from irgraph.ops.linear import check_vector
from irgraph.ops.windows import Pads, Sliding, Window, windows_of
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder


@record
class Convolution(Sliding, abstract=True):
    """What `Conv` and `ConvTranspose` share. `weight_layout` is any order of O, I and the axes."""

    weight: Value
    bias: Value | None = None
    weight_layout: str = field(kw_only=True)
    dilations: tuple[int, ...] = field(kw_only=True)
    groups: int = field(default=1, kw_only=True)

    def required_axes(self) -> dict[str, str]:
        return {"x": self.layout, "weight": self.weight_layout}

    def weight_size(self, label: str) -> int:
        size = self.weight.shape[self.weight_layout.index(label)]
        if not isinstance(size, int):
            raise IRError("the weight's sizes must be fixed")
        return size

    @property
    def kernel(self) -> tuple[int, ...]:
        return tuple(map(self.weight_size, spatial_labels(self.x.type.rank - 2)))

    @property
    def windows(self) -> tuple[Window, ...]:
        return windows_of(self.kernel, self.strides, self.dilations)

    def _check_weight(self, grouped_label: str) -> None:
        self._check_layout()
        permutation_between(self.weight_layout, "OI" + spatial_labels(self.x.rank - 2))
        self.require(self.weight.rank == self.x.rank, "the weight must have the rank of x")
        self.require(self.weight.dtype is self.x.dtype, "the weight must have the dtype of x")
        self._check_windows(self.kernel, self.dilations)
        divides = self.groups > 0 and self.weight_size(grouped_label) % self.groups == 0
        self.require(divides, f"the channels do not form {self.groups} groups")

    def _weight_array(self, env: Env) -> Array:
        """The weight with its spatial axes first, then I and O."""
        order = spatial_labels(self.x.rank - 2) + "IO"
        return env[self.weight].transpose(permutation_between(self.weight_layout, order))

    def _mix(self, cells: Array, matrices: Array) -> Array:
        """Multiply each group of channels by its matrix; `matrices` is (groups, in, out)."""
        if self.groups == 1:
            return np.tensordot(cells, matrices[0], 1)
        grouped = cells.reshape(*cells.shape[:-1], self.groups, cells.shape[-1] // self.groups)
        mixed: Array = np.einsum("...gi,gio->...go", grouped, matrices)
        return mixed.reshape(*cells.shape[:-1], self.groups * matrices.shape[-1])

    def _finish(self, env: Env, total: Array) -> Array:
        return self._from_channels_last(total if self.bias is None else total + env[self.bias])


class Conv(Convolution):
    """Cross-correlation. The weight's O axis covers all groups, and its I axis one group."""

    @property
    def is_depthwise(self) -> bool:
        """Whether each of several channels is convolved alone, into one channel."""
        return 1 < self.groups == self.channels == self.weight_size("O")

    def infer(self) -> TensorType:
        self._check_weight("O")
        expected = self.weight_size("I") * self.groups
        self.require(dims.may_equal(self.channels, expected), f"x must have {expected} channels")
        check_vector(self, "bias", self.bias, self.x, self.weight_size("O"))
        return self._result_type(self.weight_size("O"), self._output_sizes())

    def multiply_adds(self) -> Dim:
        return self.x.shape[0] * dims.product(self._output_sizes()) * self.weight.type.size

    def evaluate(self, env: Env) -> Array:
        weight = self._weight_array(env)
        matrices = weight.reshape(*weight.shape[:-1], self.groups, -1).swapaxes(-3, -2)
        taps = self._taps(self._to_channels_last(env[self.x]), 0)
        terms = (self._mix(cells, matrices[position]) for position, cells in taps)
        return self._finish(env, reduce(np.add, terms))


@record
class ConvTranspose(Convolution):
    """The transpose of `Conv`. The weight's I axis covers all groups, and its O axis one group.

    The full result has (size - 1) * stride + span cells. `output_padding` adds cells at its end,
    and then `pads` cuts cells off; with "same", size * stride cells remain.
    """

    output_padding: tuple[int, ...] = field(default=(), kw_only=True)

    def borders(self) -> tuple[Pads, tuple[int, ...]]:
        """The cells cut from both ends of each axis, and those added at its end."""
        extra = self.output_padding or (0,) * len(self.strides)
        if self.pads == "valid":
            return ((0, 0),) * len(extra), extra
        if self.pads != "same":
            return self.pads, extra
        excess = [max(window.span - window.stride, 0) for window in self.windows]
        gaps = tuple(max(window.stride - window.span, 0) for window in self.windows)
        return tuple((total // 2, total - total // 2) for total in excess), gaps

    def infer(self) -> TensorType:
        self._check_weight("I")
        expected = self.weight_size("I")
        self.require(dims.may_equal(self.channels, expected), f"x must have {expected} channels")
        if self.output_padding:
            fits = len(self.output_padding) == len(self.strides) and min(self.output_padding) >= 0
            self.require(fits and self.pads != "same", "output_padding does not fit")
        channels = self.weight_size("O") * self.groups
        check_vector(self, "bias", self.bias, self.x, channels)
        per_axis = zip(self.spatial_shape, self.windows, *self.borders(), strict=True)
        sizes = [(n - 1) * w.stride + w.span + extra - sum(cut) for n, w, cut, extra in per_axis]
        return self._result_type(channels, sizes)

    def multiply_adds(self) -> Dim:
        return self.x.shape[0] * dims.product(self.spatial_shape) * self.weight.type.size

    def evaluate(self, env: Env) -> Array:
        x, weight = self._to_channels_last(env[self.x]), self._weight_array(env)
        matrices = weight.reshape(*self.kernel, self.groups, -1, weight.shape[-1])
        cuts, extras = self.borders()
        reach = [(n - 1) * w.stride + 1 for n, w in zip(x.shape[1:-1], self.windows, strict=True)]
        sizes = [n + w.span - 1 + e for n, w, e in zip(reach, self.windows, extras, strict=True)]
        total = np.zeros((len(x), *sizes, weight.shape[-1] * self.groups), x.dtype)
        for position in itertools.product(*map(range, self.kernel)):
            cells = (
                slice(tap * w.dilation, tap * w.dilation + n, w.stride)
                for tap, w, n in zip(position, self.windows, reach, strict=True)
            )
            total[(slice(None), *cells)] += self._mix(x, matrices[position])
        kept = (slice(cut[0], size - cut[1]) for cut, size in zip(cuts, sizes, strict=True))
        return self._finish(env, total[(slice(None), *kept)])

    def decompose(self, b: Builder) -> Value:
        """Spread x out with zeros, and convolve it with the flipped kernel."""
        x, weight = self.x, b.reorder(self.weight, self.weight_layout, self._plain_order("IO"))
        axes = spatial_axes(self.layout)
        margins = []
        for index, (window, cut, extra) in enumerate(
            zip(self.windows, *self.borders(), strict=True)
        ):
            weight = b.slice(weight, index + 2, step=-1)
            x = spread(b, x, axes[index], window.stride)
            before, after = window.span - 1 - cut[0], window.span - window.stride - cut[1] + extra
            margins.append((before, after))
        by_group = b.reshape(weight, (self.groups, -1, self.weight_size("O"), *self.kernel))
        weight = b.reshape(b.move_axis(by_group, 2, 1), (-1, by_group.shape[1], *self.kernel))
        result = b.emit(
            Conv(
                x,
                weight,
                self.bias,
                layout=self.layout,
                weight_layout=self._plain_order("OI"),
                strides=(1,) * len(axes),
                dilations=self.dilations,
                pads=tuple((max(before, 0), max(after, 0)) for before, after in margins),
                groups=self.groups,
            )
        )
        for axis, (before, after) in zip(axes, margins, strict=True):
            result = b.slice(result, axis, max(-before, 0), after if after < 0 else None)
        return result

    def _plain_order(self, channels: str) -> str:
        return channels + spatial_labels(self.x.rank - 2)


def spread(b: Builder, x: Value, axis: int, stride: int) -> Value:
    """x with stride - 1 zeros after each cell of one axis."""
    if stride == 1:
        return x
    size: Dim = x.shape[axis] * stride
    spaced = b.pad(b.expand_dims(x, axis + 1), {axis + 1: (0, stride - 1)})
    return b.reshape(spaced, x.type.with_sizes({axis: size}).shape)


@record(kw_only=True)
class Pool(Sliding, abstract=True):
    """Combines each window of each channel. A pad is narrower than the kernel."""

    kernel: tuple[int, ...]

    bounded = True

    def flops(self) -> Dim:
        return super().flops() * dims.product(self.kernel)

    @property
    def windows(self) -> tuple[Window, ...]:
        return windows_of(self.kernel, self.strides, (1,) * len(self.kernel))

    def infer(self) -> TensorType:
        self._check_windows(self.kernel)
        if not isinstance(self.pads, str):
            narrow = all(max(pair) < k for pair, k in zip(self.pads, self.kernel, strict=True))
            self.require(narrow, "a pad must be narrower than the kernel")
        return self._result_type(self.channels, self._output_sizes())

    def _combine(self, function: np.ufunc, x: Array, fill: float) -> Array:
        return reduce(function, (cells for _, cells in self._taps(x, fill)))


class MaxPool(Pool):
    """The greatest cell of each window. Padding never wins."""

    def evaluate(self, env: Env) -> Array:
        x = self._to_channels_last(env[self.x])
        return self._from_channels_last(self._combine(np.maximum, x, -np.inf))


@record(kw_only=True)
class AveragePool(Pool):
    """The mean of each window. Padding is left out, or counts as zeros with `count_pads`."""

    count_pads: bool = False

    def evaluate(self, env: Env) -> Array:
        x = self._to_channels_last(env[self.x])
        counts = self._combine(np.add, np.ones_like(x[:1, ..., :1]), float(self.count_pads))
        return self._from_channels_last(self._combine(np.add, x, 0) / counts)
