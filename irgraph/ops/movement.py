"""Ops that move, repeat or cut elements without computing new ones."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import numpy as np

from irgraph.ir import dims
from irgraph.ir.axes import UNLABELLED, Permutation, merge_labels, permute
from irgraph.ir.dims import Dim, Shape
from irgraph.ir.op import Env, Move
from irgraph.ir.types import Array, TensorType, broadcast_shapes
from irgraph.ops.constants import Range
from irgraph.ops.indexing import Copying, Gather
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder

PadMode: TypeAlias = Literal["constant", "reflect", "symmetric", "edge"]


class Movement(Copying, abstract=True):
    """An op that never looks at the elements, and so moves free sizes as well as numbers."""

    def evaluate_sizes(self, env: Env) -> Array:
        return np.asarray(self.evaluate(env), object)


@record
class Rearrangement(Movement, abstract=True):
    """An op whose result holds each element of x once."""

    x: Value


@record
class Relabel(Rearrangement):
    """x with other axis labels. Nothing happens at run time."""

    axes: str

    def infer(self) -> TensorType:
        return self.x.type.with_axes(self.axes)

    def evaluate(self, env: Env) -> Array:
        return env[self.x]

    def permuted(self, perm: Permutation, move: Move) -> Relabel:
        return Relabel(move(self.x), "".join(permute(self.axes, perm)))


@record
class Reshape(Rearrangement):
    """The same elements, in row-major order, in another shape."""

    shape: Shape

    def infer(self) -> TensorType:
        same_size = dims.may_equal(self.x.type.size, dims.product(self.shape))
        self.require(same_size, f"the elements do not fill the shape {list(self.shape)}")
        labels = [UNLABELLED] * len(self.shape)
        for target, source in self.kept_axes().items():
            labels[target] = self.x.type.axes[source]
        return TensorType(self.x.dtype, self.shape, "".join(labels))

    def kept_axes(self) -> dict[int, int]:
        """The place in x of each axis of the result that is neither merged nor split."""
        sources: dict[tuple[Dim, Dim], list[int]] = {}
        for axis, span in enumerate(_spans(self.x.shape)):
            sources.setdefault(span, []).append(axis)
        spans = list(_spans(self.shape))
        # Neighbouring unit axes share a span. They can be told apart only if all of them stay.
        return {
            axis: sources[span][spans[:axis].count(span)]
            for axis, span in enumerate(spans)
            if len(sources.get(span, ())) == spans.count(span)
        }

    def evaluate(self, env: Env) -> Array:
        return env[self.x].reshape(env.shape(self.shape))


def _spans(shape: Shape) -> Iterator[tuple[Dim, Dim]]:
    """For each axis, the number of elements in the axes before it, and its size."""
    before: Dim = 1
    for size in shape:
        yield before, size
        before = before * size


@record
class Transpose(Rearrangement):
    """Axis i of the result is axis perm[i] of x."""

    perm: Permutation

    def infer(self) -> TensorType:
        self.require(sorted(self.perm) == list(range(self.x.rank)), "perm must list each axis once")
        return self.x.type.permuted(self.perm)

    def evaluate(self, env: Env) -> Array:
        return env[self.x].transpose(self.perm)

    @property
    def moves_data(self) -> bool:
        """False if only unit axes change places, so that a reshape does the same."""
        order = [axis for axis in self.perm if self.x.shape[axis] != 1]
        return order != sorted(order)


@record
class BroadcastTo(Movement):
    """x, repeated along its unit axes and new leading ones."""

    x: Value
    shape: Shape

    def infer(self) -> TensorType:
        result = TensorType(self.x.dtype, self.shape)
        full = TensorType(self.x.dtype, broadcast_shapes(self.x.shape, self.shape))
        self.require(full.agrees_with(result), f"x does not broadcast to {list(self.shape)}")
        return result.with_axes(self.x.type.axes.rjust(result.rank, UNLABELLED))

    def evaluate(self, env: Env) -> Array:
        return np.broadcast_to(env[self.x], env.shape(self.shape))

    def permuted(self, perm: Permutation, move: Move) -> BroadcastTo:
        return BroadcastTo(move(self.x), permute(self.shape, perm))


@record
class Tile(Movement):
    """Whole copies of x side by side: `repeats` of them on each axis."""

    x: Value
    repeats: Shape

    def infer(self) -> TensorType:
        self.require(len(self.repeats) == self.x.rank, "repeats needs an entry for each axis")
        sizes = (size * count for size, count in zip(self.x.shape, self.repeats, strict=True))
        return self.x.type.with_sizes(dict(enumerate(sizes)))

    def evaluate(self, env: Env) -> Array:
        return np.tile(env[self.x], env.shape(self.repeats))

    def permuted(self, perm: Permutation, move: Move) -> Tile:
        return Tile(move(self.x), permute(self.repeats, perm))


@record
class Concat(Movement):
    """The values joined along one axis."""

    values: tuple[Value, ...]
    axis: int

    def infer(self) -> TensorType:
        self.require(self.values, "there must be something to join")
        types = [value.type for value in self.values]
        first = types[0]
        self.require(0 <= self.axis < first.rank, f"there is no axis {self.axis}")
        alike = all(type.rank == first.rank and type.dtype is first.dtype for type in types)
        self.require(alike, "the values must have one rank and one dtype")
        columns = zip(*(type.shape for type in types), strict=True)
        shape = [
            sum(sizes) if axis == self.axis else reduce(dims.unify, sizes)
            for axis, sizes in enumerate(columns)
        ]
        return TensorType(first.dtype, shape, merge_labels(*(type.axes for type in types)))

    def evaluate(self, env: Env) -> Array:
        return np.concatenate([env[value] for value in self.values], self.axis)

    def permuted(self, perm: Permutation, move: Move) -> Concat:
        return Concat(tuple(map(move, self.values)), perm.index(self.axis))


@record
class Slice(Movement):
    """Python's x[start:stop:step] on each of `axes`. A bound that is a free size is not negative.

    `within` promises 0 <= start <= stop <= size with steps of 1, which keeps free sizes simple.
    """

    x: Value
    axes: tuple[int, ...]
    starts: tuple[Dim | None, ...]
    stops: tuple[Dim | None, ...]
    steps: tuple[int, ...]
    within: bool = False

    @property
    def ranges(self) -> list[tuple[int, Dim | None, Dim | None, int]]:
        """(axis, start, stop, step) for each axis that is cut."""
        return list(zip(self.axes, self.starts, self.stops, self.steps, strict=True))

    def infer(self) -> TensorType:
        lengths = {len(set(self.axes)), *map(len, (self.axes, self.starts, self.stops, self.steps))}
        self.require(len(lengths) == 1, "each axis needs one start, one stop and one step")
        self.require(all(0 <= axis < self.x.rank for axis in self.axes), "an axis does not exist")
        self.require(all(self.steps), "a step cannot be 0")
        sizes = {}
        for axis, start, stop, step in self.ranges:
            size = self.x.shape[axis]
            sizes[axis] = slice_extent(size, start, stop, step)[1]
            if self.within:
                promised = (size if stop is None else stop) - (start or 0)
                self.require(dims.may_equal(promised, sizes[axis]), "the slice leaves the axis")
                sizes[axis] = promised
        return self.x.type.with_sizes(sizes)

    def evaluate(self, env: Env) -> Array:
        index = [slice(None)] * self.x.rank
        for axis, start, stop, step in self.ranges:
            first, last = (None if end is None else env.size(end) for end in (start, stop))
            index[axis] = slice(first, last, step)
        return env[self.x][tuple(index)]

    def permuted(self, perm: Permutation, move: Move) -> Slice:
        return replace(self, x=move(self.x), axes=tuple(map(perm.index, self.axes)))


def slice_extent(size: Dim, start: Dim | None, stop: Dim | None, step: int) -> tuple[Dim, Dim]:
    """The first index that a slice takes from an axis, and how many it takes."""
    # Going backwards, the positions run from size - 1 down to just above -1.
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def position(bound: Dim, is_low_end: bool) -> Dim:
        # A bound that overshoots toward the other end needs no clamp: the slice is empty.
        if isinstance(bound, int) and bound < 0:
            return dims.maximum(size + bound, lowest) if is_low_end else size + bound
        return bound if is_low_end else dims.minimum(bound, highest)

    low_bound, high_bound = (start, stop) if step > 0 else (stop, start)
    low = lowest if low_bound is None else position(low_bound, is_low_end=True)
    high = highest if high_bound is None else position(high_bound, is_low_end=False)
    count = dims.maximum(dims.ceil_div(high - low, abs(step)), 0, empty=True)
    return (low if step > 0 else high), count


@record
class Pad(Copying):
    """Adds (before, after) cells on each axis, filled as by `numpy.pad`."""

    x: Value
    pads: tuple[tuple[Dim, Dim], ...]
    mode: PadMode = "constant"
    value: float = 0.0

    def infer(self) -> TensorType:
        self.require(len(self.pads) == self.x.rank, "pads needs a pair for each axis")
        self.require(self.mode in get_args(PadMode), f"there is no mode {self.mode!r}")
        sizes = {}
        for axis, (size, pair) in enumerate(zip(self.x.shape, self.pads, strict=True)):
            self.require(not any(dims.always_at_most(w, -1) for w in pair), "a pad is negative")
            if self.mode in ("reflect", "symmetric"):
                too_wide = size + (self.mode == "symmetric")
                fits = not any(w != 0 and dims.always_at_most(too_wide, w) for w in pair)
                self.require(fits, "a pad is wider than what it mirrors")
            sizes[axis] = size + pair[0] + pair[1]
        return self.x.type.with_sizes(sizes)

    def evaluate(self, env: Env) -> Array:
        widths = [env.shape(pair) for pair in self.pads]
        if self.mode == "constant":
            return np.pad(env[self.x], widths, constant_values=self.value)
        return np.pad(env[self.x], widths, self.mode)

    def permuted(self, perm: Permutation, move: Move) -> Pad:
        return replace(self, x=move(self.x), pads=permute(self.pads, perm))

    def decompose(self, b: Builder) -> Value:
        result = self.x
        for axis, (before, after) in enumerate(self.pads):
            if (before, after) != (0, 0):
                pad_axis = self._fill if self.mode == "constant" else self._repeat
                result = pad_axis(b, result, axis, before, after)
        return result

    def _fill(self, b: Builder, x: Value, axis: int, before: Dim, after: Dim) -> Value:
        def border(width: Dim) -> list[Value]:
            shape = x.type.with_sizes({axis: width}).shape
            return [] if width == 0 else [b.full(shape, self.value, x.dtype)]

        return b.concat([*border(before), x, *border(after)], axis)

    def _repeat(self, b: Builder, x: Value, axis: int, before: Dim, after: Dim) -> Value:
        size = x.shape[axis]
        index = b.sub(b.emit(Range(before + size + after)), before)
        if self.mode == "edge":
            index = b.minimum(b.maximum(index, 0), size - 1)
        else:
            overlap = int(self.mode == "symmetric")
            index = b.maximum(index, b.sub(-overlap, index))
            index = b.minimum(index, b.sub(2 * size - 2 + overlap, index))
        return b.emit(Gather(x, index, axis))
