"""What the samples do to each tensor, and the grid that suits it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from irgraph import ops
from irgraph.activity import tracked
from irgraph.backends.onnx.int8.samples import Spool, temporary_file
from irgraph.ir import dims
from irgraph.ir.graph import Graph, Value
from irgraph.ir.types import Array, DType
from irgraph.passes.quantization.grids import Grid
from irgraph.transform.builder import Builder
from irgraph.transform.specialising import is_batch

Run: TypeAlias = Callable[[Sequence[Array]], list[Array]]
Load: TypeAlias = Callable[[Graph], Run]
"""Makes a graph ready to run. It may change the graph."""

MOST_SAMPLES = 1024
"""Ranges come from at most so many samples, evenly spaced."""

# Clipping counts for more than rounding: its errors are few but large, and new inputs bring more.
_CAUTION = 4
# How many times the usual peak makes a sample an outlier: at an input; in a later tensor if it was
# one at an input; and in a later tensor otherwise, where ordinary inputs to come will do the same.
_ODD_INPUT, _AFTER_ODD_INPUT, _AFTER_USUAL_INPUT = 4, 2, 32
# The ends that are tried, as shares of the extreme: eight to an octave.
_SHARES = 2.0 ** (-np.arange(49) / 8)


def channel_axis(value: Value) -> int | None:
    """The axis along which the layers around a value tell channels apart."""
    is_dense_input = any(isinstance(user.op, ops.Dense) for user in value.users)
    axis = value.rank - 1 if is_dense_input else 1
    return axis if value.rank > 1 and isinstance(value.shape[axis], int) else None


@dataclass(frozen=True)
class Profile:
    """Each array has a row for each sample and a column for each channel."""

    lows: Array
    highs: Array
    means: Array
    powers: Array
    """The means of the squares."""
    cells: int
    """The elements of one channel in one sample."""
    odd_inputs: Array
    """For each sample, whether it is an outlier at an input."""

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.powers).all())

    @cached_property
    def _excess(self) -> Array:
        """How many times each sample's peak is above the limit for outliers, and at least 1."""
        limits = np.where(self.odd_inputs, _AFTER_ODD_INPUT, _AFTER_USUAL_INPUT)
        return np.maximum(_relative(np.maximum(self.highs, -self.lows).max(1)) / limits, 1)

    @property
    def _is_usual(self) -> Array:
        return np.asarray(self._excess == 1)

    @property
    def mean(self) -> Array:
        return np.asarray(self.means[self._is_usual].mean(0))

    @property
    def signal(self) -> Array:
        """Each channel's variance. A constant channel has a small share of its power."""
        power = self.powers[self._is_usual].mean(0)
        return np.asarray(np.maximum(power - self.mean**2, 0.01 * power))

    @property
    def extents(self) -> Array:
        """Each channel's largest magnitude."""
        return np.asarray(np.maximum(self.highs, -self.lows)[self._is_usual].max(0))

    @property
    def dynamic_noise(self) -> float:
        """The mean square of the error if each sample gets a grid of its own."""
        spans = self.highs.max(1, initial=0) - self.lows.min(1, initial=0)
        return float(_rounding_noise(spans[self._is_usual]).mean())

    def scaled(self, gains: Array) -> Profile:
        lows, highs, means = (each * gains for each in (self.lows, self.highs, self.means))
        return replace(self, lows=lows, highs=highs, means=means, powers=self.powers * gains**2)

    def best_grid(self, floor: float, ceiling: float) -> tuple[Grid, float]:
        """The grid within these bounds that loses least, and the mean square of its error.

        Outliers have no say in the grid. In the error they count as if they were less loud.
        """
        sides = np.minimum(-self.lows, -floor), np.minimum(self.highs, ceiling)
        (below, lost_below), (above, lost_above) = map(self._tail, sides)
        rounding = _rounding_noise(below[:, None] + above)
        cost = rounding + _CAUTION * (lost_below[:, None] + lost_above)
        low, high = np.unravel_index(cost.argmin(), cost.shape)
        cuts = np.maximum(sides[0] - below[low], 0) + np.maximum(sides[1] - above[high], 0)
        clipping = np.mean((cuts / self._excess[:, None]) ** 2) / self.cells
        grid = Grid.covering(-float(below[low]), float(above[high]))
        return grid, float(rounding[low, high] + clipping)

    def _tail(self, peaks: Array) -> tuple[Array, Array]:
        """The ends that one side of the range could have, and what clipping there would cost.

        At 8 bits it pays to clip only a few elements, so the channels' peaks tell enough. A peak
        stands for more elements the nearer it is to its channel's usual magnitude.
        """
        peaks, powers = peaks[self._is_usual], self.powers[self._is_usual]
        elements = self.cells * peaks.size
        counted = peaks > 0
        if not counted.any():
            return np.zeros(1), np.zeros(1)
        peaks = peaks[counted]
        weights = np.sqrt(np.clip(self.cells * powers[counted] / peaks**2, 1, self.cells))
        ends = peaks.max() * _SHARES
        first_below = np.searchsorted(-ends, -peaks, "right")
        count, total, squares = (
            np.bincount(first_below, weights * peaks**n, len(ends) + 1).cumsum()[:-1]
            for n in range(3)
        )
        return ends, np.maximum(squares - 2 * ends * total + ends**2 * count, 0) / elements


def _relative(peaks: Array) -> Array:
    """As multiples of their upper quartile."""
    usual = np.quantile(peaks[peaks > 0], 0.75, method="lower") if peaks.any() else 1
    return np.asarray(peaks / usual)


def _odd_inputs(samples: Spool) -> Array:
    peaks = [
        [np.abs(x).max(initial=0) if x.dtype.kind == "f" else 0 for x in samples[index]]
        for index in samples.spread(MOST_SAMPLES)
    ]
    return np.asarray(np.max([*map(_relative, np.transpose(peaks))], 0) > _ODD_INPUT)


def _rounding_noise(span: Array) -> Array:
    return np.asarray((span / 255) ** 2 / 12)


class Calibration:
    """Runs the float graph on the samples. The statistics and the outputs go to disk."""

    def __init__(self, graph: Graph, values: Iterable[Value], samples: Spool, load: Load) -> None:
        self.sizes = sizes_in(graph, samples[0])
        self._file = temporary_file(self)
        self._places: dict[Value, tuple[int, int]] = {}
        self._odd, self._width = _odd_inputs(samples), 0
        for value in dict.fromkeys(values):
            axis = channel_axis(value)
            width = 4 * (1 if axis is None else dims.typical(value.shape[axis]))
            self._places[value] = self._width, width
            self._width += width
        run = load(self._instrumented(graph))
        self.expected = Spool(self._outputs(run, samples, len(graph.outputs)))
        """The float graph's outputs for each sample."""

    def profile(self, value: Value) -> Profile:
        start, width = self._places[value]
        rows = np.empty((len(self._odd), width), np.float32)
        for index, row in enumerate(rows):
            self._file.seek(rows.itemsize * (index * self._width + start))
            self._file.readinto(row.data)
        elements = dims.typical(dims.substitute(value.type.size, self.sizes))
        lows, highs, means, powers = np.split(rows.astype(np.float64), 4, axis=1)
        return Profile(lows, highs, means, powers, max(4 * elements // width, 1), self._odd)

    def _outputs(self, run: Run, samples: Spool, own: int) -> Iterable[list[Array]]:
        profiled = set(samples.spread(MOST_SAMPLES))
        for index in tracked("Calibrating", range(len(samples)), len(samples)):
            outputs = run(samples[index])
            if index in profiled:
                self._file.writelines(each.tobytes() for each in outputs[own:])
            yield outputs[:own]

    def _instrumented(self, graph: Graph) -> Graph:
        """A copy that also gives each value's statistics, so that no tensor leaves the runtime."""
        twin, counterparts = copy_with_values(graph)
        outputs, twin.states = list(twin.outputs), {}
        for value in self._places:
            x, kept = counterparts[value], channel_axis(value)
            # Right before a reader, while the tensor is in the cache and before it is let go.
            b = Builder(twin, x.users[0] if x.user_count == 1 else None)
            outputs += _statistics(b, x, kept)
        twin.set_outputs({f"output {index}": value for index, value in enumerate(outputs)})
        return twin


def _statistics(b: Builder, x: Value, kept: int | None) -> list[Value]:
    others = [axis for axis in range(x.rank) if axis != kept]
    kinds = (
        (ops.ReduceMin, x),
        (ops.ReduceMax, x),
        (ops.ReduceMean, x),
        (ops.ReduceMean, b.mul(x, x)),
    )
    return [b.cast(b.reduce(kind, y, others, keepdims=True), DType.F32) for kind, y in kinds]


def sizes_in(graph: Graph, sample: Sequence[Array] | None) -> dict[str, int]:
    """The free sizes as one sample has them. Without one, only the batch is known: it is 1."""
    sources = graph.symbol_sources().items()
    if sample is None:
        return {name: 1 for name, place in sources if is_batch(*place)}
    arrays = dict(zip(graph.inputs, sample, strict=True))
    return {name: arrays[value].shape[axis] for name, (value, axis) in sources if value in arrays}


def copy_with_values(graph: Graph) -> tuple[Graph, dict[Value, Value]]:
    """A copy, and each value's counterpart in it."""
    twin = graph.copy()
    old, new = ([*g.inputs, *(v for node in g for v in node.results)] for g in (graph, twin))
    return twin, dict(zip(old, new, strict=True))
