"""When an output counts as right. To judge a new kind of output, add a case to `criterion_for`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from irgraph import ops
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.types import Array, DType
from irgraph.verification.comparison import HALF_TOLERANCE, TOLERANCE, Difference, compare
from irgraph.verification.rounding import last_rounding
from irgraph.verification.subject import Subject

Spreads: TypeAlias = Callable[[float], Iterable[Array]]
"""Gives estimates of how far rounding moves each element, if each op errs by the given share."""

_NOISE_PER_TOLERANCE = 0.1


def criterion_for(subject: Subject, output: int, tolerance: float | None) -> Criterion:
    """For the output at this position. `tolerance` is the user's."""
    if tolerance is not None:
        return Criterion(tolerance)
    graphs = subject.lifted, subject.lowered
    is_half = any(_passes_through(graph, graph.outputs[output], _is_half) for graph in graphs)
    if _passes_through(subject.lifted, value := subject.lifted.outputs[output], _rounds_to_levels):
        return LevelCriterion(HALF_TOLERANCE if is_half else TOLERANCE, _step_of(value))
    return Criterion(HALF_TOLERANCE if is_half else TOLERANCE)


@dataclass(frozen=True)
class Criterion:
    """An output is right if the difference that `judge` gives is within the tolerance."""

    tolerance: float

    @property
    def is_lossy(self) -> bool:
        return self.tolerance > TOLERANCE

    def judge(self, found: Array, expected: Array, spreads: Spreads) -> Difference:
        difference = compare(found, expected)
        if difference.error == 0 or found.shape != expected.shape:
            return difference
        estimates = spreads(self.tolerance * _NOISE_PER_TOLERANCE)
        fitting = (spread for spread in estimates if spread.shape == expected.shape)
        if difference.within(self.tolerance):
            return (
                None if self.is_lossy else self._in_column(found, expected, fitting)
            ) or difference
        if _is_whole(found) and _is_whole(expected) and found.dtype.kind == expected.dtype.kind:
            return self._tipped(found, expected, fitting) or difference
        return difference

    def _in_column(
        self, found: Array, expected: Array, spreads: Iterable[Array]
    ) -> Difference | None:
        """An error that is small only beside the other columns, and too large for rounding."""
        found, expected = (np.nan_to_num(x, posinf=0, neginf=0) for x in (found, expected))
        distance, scale = np.abs(found - expected), _column_maxima(np.abs(expected))
        wrong = distance > self.tolerance * scale
        for spread in spreads if wrong.any() else ():
            wrong &= distance > _column_maxima(spread)
            if not wrong.any():
                break
        if not wrong.any():
            return None
        errors = np.where(wrong, distance / np.where(wrong, np.maximum(scale, distance), 1), 0)
        place = list(map(int, np.unravel_index(errors.argmax(), errors.shape)))
        error = float(errors.max())
        return Difference(error, f"error {error:.1e} at {place}, as a share of its own column")

    def _tipped(self, found: Array, expected: Array, spreads: Iterable[Array]) -> Difference | None:
        """Whole numbers, such as pixels or an argmax, that differ only where rounding decides."""
        differs = found != expected
        reason = f"{np.count_nonzero(differs)} of {differs.size} elements are tipped by rounding"
        if self.is_lossy and (share := float(differs.mean())) <= self.tolerance:
            return Difference(share, reason)
        distance = np.abs(found[differs].astype(np.float64) - expected[differs])
        is_explained = any(np.all(np.maximum(distance, 1) <= each[differs]) for each in spreads)
        return Difference(0, reason) if is_explained else None


@dataclass(frozen=True)
class LevelCriterion(Criterion):
    """For an output of a quantised source, whose kernels round differently on each runtime.

    It may be one step off, and further by twice what other rounding does to the layers before.
    """

    step: float | None
    """None if the output is not itself on a grid."""

    def judge(self, found: Array, expected: Array, spreads: Spreads) -> Difference:
        difference = compare(found, expected)
        is_comparable = (found.shape, found.dtype.kind) == (expected.shape, expected.dtype.kind)
        if difference.within(self.tolerance) or not is_comparable:
            return difference
        if self.step is None and expected.dtype.kind != "f":
            return super().judge(found, expected, spreads)
        distance = float(np.abs(found.astype(np.float64) - expected).max())
        largest = float(np.abs(expected.astype(np.float64)).max()) or 1
        own = allowed = (self.step or 0) + self.tolerance * largest
        for spread in spreads(self.tolerance * _NOISE_PER_TOLERANCE) if distance > own else ():
            allowed = own + 2 * float(spread.max())
            if distance <= allowed:
                break
        if self.step:
            reason = f"steps apart: {distance / self.step:.0f}, of {allowed / self.step:.0f}"
        else:
            reason = f"error {distance / largest:.1e}, of {allowed / largest:.1e}"
        error = 0 if distance <= allowed else np.nan_to_num(distance / largest, nan=np.inf)
        return Difference(float(error), f"{reason} that quantisation explains")


def _step_of(output: Value) -> float | None:
    op = last_rounding(output)
    if op is None or output.dtype.is_integer:
        return 1.0 if op else None
    return op.scale if isinstance(op, ops.FakeQuant) else ops.constant_scalar(op.scale)


def _is_whole(array: Array) -> bool:
    return array.dtype.kind in "biu" or (
        array.dtype.kind == "f" and np.array_equal(array, array.round())
    )


def _column_maxima(array: Array) -> Array:
    """For each element, the least of the maxima of the slices that it lies in, the batch apart."""
    axes = range(array.ndim)
    maxima = (
        array.max(tuple(other for other in axes if other != axis), keepdims=True)
        for axis in axes[1:]
    )
    return np.asarray(functools.reduce(np.minimum, maxima) if axes[1:] else array)


def _is_half(node: Node) -> bool:
    return bool(node.op.operands) and any(y.dtype in (DType.F16, DType.BF16) for y in node.results)


def _rounds_to_levels(node: Node) -> bool:
    op = node.op
    if isinstance(op, ops.Cast):  # As in the traced code of a layer that Keras has quantised.
        return op.x.dtype.is_float and op.dtype is DType.I8
    return isinstance(op, ops.Quantize | ops.FakeQuant) and not ops.all_constant(op.x)


def _passes_through(graph: Graph, output: Value, rounds: Callable[[Node], bool]) -> bool:
    affected: set[Value] = set()
    for node in graph:
        inner = (each for region in node.op.regions for each in region.walk())
        if any(map(rounds, (node, *inner))) or affected.intersection(node.op.operands):
            affected.update(node.results)
    return output in affected
