"""The grid of each tensor that is held as levels."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from irgraph import ops
from irgraph.backends.onnx.int8 import forms
from irgraph.backends.onnx.int8.choice import Choice, keeps_grid
from irgraph.backends.onnx.int8.profiles import Calibration
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.types import Array
from irgraph.passes.quantization.grids import Grid

# A channel that was quiet in the samples may not stay so: it is lifted only part of the way.
_HEADROOM = 8.0
_GREATEST_GAIN = 1024.0
# Joined tensors share a grid, which spares a conversion, unless that is much coarser for one.
_COARSEST_SHARED = 2.0
_NEARLY_ALL = 0.9
_Scalable = ops.Conv | ops.ScaleBias


@dataclass(frozen=True)
class Range:
    """A tensor is multiplied by `gains`, one for each channel, and then rounded to `grid`."""

    grid: Grid
    noise: float
    """The mean square of the error, after the gains."""
    gains: Array | None
    source: Value
    """The value that is rounded: this one, or the one from which it is copied."""


class Ranges:
    """Chooses each range once, when it is first asked for."""

    def __init__(self, graph: Graph, choice: Choice, calibration: Calibration) -> None:
        self._static, self._calibration = choice.static, calibration
        self.writers = {forms.final_result(node): node for node in choice.static}
        """The node that gives each value as levels."""
        self._chosen: dict[Value, Range] = {}
        shared: set[Value] = set()
        for node in reversed(graph):
            if node in self._static and isinstance(node.op, ops.Concat):
                for part in node.op.values:
                    self._share(part, self[node.result].grid, shared)

    def __getitem__(self, value: Value) -> Range:
        while (writer := self.writers.get(value)) and keeps_grid(writer.op):
            value = writer.op.operands[0]
        if value not in self._chosen:
            self._chosen[value] = self._choose(value)
        return self._chosen[value]

    def _choose(self, value: Value) -> Range:
        writer, profile = self.writers.get(value), self._calibration.profile(value)
        if writer and (grid := forms.fixed_grid(writer.op)):
            return Range(grid, grid.scale**2 / 12, None, value)
        gains = _gains(profile.extents) if self._is_scalable(value, writer) else None
        profile = profile if gains is None else profile.scaled(gains)
        floor, ceiling = self._clipped_to(value)
        lows, highs = zip(*(forms.reach(user.op) for user in value.users), strict=True)
        grid, noise = profile.best_grid(max(floor, min(lows)), min(ceiling, max(highs)))
        return Range(grid, noise, gains, value)

    def _clipped_to(self, value: Value) -> tuple[float, float]:
        bounds = value.node and value in self.writers and forms.bounds_of(value.node.op)
        return bounds or (-math.inf, math.inf)

    def _is_scalable(self, value: Value, writer: Node | None) -> bool:
        """Whether weights before and after can apply a gain to each channel and take it away."""
        nodes = writer, *value.users
        return all(
            node and node in self._static and isinstance(node.op, _Scalable) for node in nodes
        )

    def _share(self, part: Value, grid: Grid, shared: set[Value]) -> None:
        own = self[part]
        value, writer = own.source, self.writers.get(own.source)
        if value in shared or own.gains is not None or (writer and forms.fixed_grid(writer.op)):
            return
        floor, ceiling = self._clipped_to(value)
        slack = grid.scale / 2
        is_harmless = (value is part and part.user_count == 1) or (
            grid.scale <= _COARSEST_SHARED * own.grid.scale
            and grid.low <= _NEARLY_ALL * own.grid.low
            and grid.high >= _NEARLY_ALL * own.grid.high
        )
        if is_harmless and floor <= grid.low + slack and grid.high - slack <= ceiling:
            shared.add(value)
            self._chosen[value] = replace(own, grid=grid, noise=max(own.noise, grid.scale**2 / 12))


def _gains(extents: Array) -> Array | None:
    """At least 1, so that the end of the grid never lets more through than a ReLU6 would."""
    ratios = extents.max() / np.where(extents > 0, extents, np.inf)
    gains = np.clip(ratios / _HEADROOM, 1, _GREATEST_GAIN)
    return gains if (gains > 1).any() else None
