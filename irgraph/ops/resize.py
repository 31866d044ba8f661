"""Resampling, in each convention that TensorFlow and Keras have."""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from irgraph.ir import dims
from irgraph.ir.axes import spatial_axes
from irgraph.ir.dims import Dim, Shape
from irgraph.ir.types import DType, TensorType
from irgraph.ops.constants import Range
from irgraph.ops.elementwise import Abs, Exp, Round, Sin
from irgraph.ops.indexing import Gather, GatherElements
from irgraph.ops.reductions import ArgMax, ReduceSum
from irgraph.ops.windows import Spatial
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder

ResizeMode: TypeAlias = Literal[
    "nearest", "linear", "cubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchell"
]
Coordinates: TypeAlias = Literal["half_pixel", "asymmetric", "align_corners"]

_CUBIC_TABLE = 1024
_KERNEL_WIDTHS = {
    "linear": 2,
    "cubic": 4,
    "mitchell": 4,
    "gaussian": 4,
    "lanczos3": 6,
    "lanczos5": 10,
}
_MOST_UNROLLED = 4


@record(kw_only=True)
class Resize(Spatial):
    """Resamples the spatial axes to `sizes`.

    Output cell i lies at (i + 0.5) * in / out - 0.5 ("half_pixel"), i * in / out ("asymmetric")
    or i * (in - 1) / (out - 1) ("align_corners"). "nearest" rounds that down if asymmetric, and
    otherwise to the nearest cell, ties upward. "area" averages what the cell covers.

    The other modes weigh the cells around it, with a kernel that `antialias` widens when shrinking.
    Taps outside the image are dropped and the rest renormalised, or with `clamp` they read the
    edge. `cubic_a` is the parameter of Keys's kernel.
    """

    sizes: Shape
    mode: ResizeMode
    coordinates: Coordinates = "half_pixel"
    antialias: bool = False
    cubic_a: float = -0.5
    clamp: bool = False

    bounded = True

    def infer(self) -> TensorType:
        self._check_layout()
        self.require(
            len(self.sizes) == self.x.rank - 2, "sizes needs an entry for each spatial axis"
        )
        self.require(self.mode in get_args(ResizeMode), f"there is no mode {self.mode!r}")
        self.require(self.coordinates in get_args(Coordinates), "unknown coordinates")
        self.require(self.mode == "nearest" or self.x.dtype.is_float, "x must hold floats")
        self.require(not (self.clamp and self.antialias), "clamp and antialias exclude each other")
        plain = self.coordinates == "half_pixel" and not self.clamp
        self.require(plain or self.mode != "gaussian", "gaussian is half_pixel, without clamp")
        return self._result_type(self.channels, self.sizes)

    def decompose(self, b: Builder) -> Value:
        """Lookups along one axis after another. The tables fold when the sizes are fixed."""
        x, targets = self.x, list(zip(spatial_axes(self.layout), self.sizes, strict=True))
        # A lookup on an inner axis is the dearest, so it comes while the data is small.
        grows = all(map(dims.always_at_most, self.spatial_shape, self.sizes))
        for axis, size in reversed(targets) if grows else targets:
            source = x.shape[axis]
            if self.mode != "nearest":
                matrix = b.cast(self.matrix(b, source, size), x.dtype)
                x = _apply_band(b, x, matrix, self._reach(source, size), axis)
            elif size != source:
                x = b.emit(Gather(x, self.nearest_indices(b, source, size), axis))
        return x

    def _reach(self, source: Dim, target: Dim) -> Dim:
        """The most source cells that one output cell reads."""
        if self.mode == "area":
            return dims.ceil_div(source, dims.maximum(target - 1, 1)) + 1
        width = _KERNEL_WIDTHS[self.mode]
        widened = dims.ceil_div(source * width, dims.maximum(target, 1)) + 1
        return dims.maximum(widened, width) if self.antialias else width

    def nearest_indices(self, b: Builder, source: Dim, target: Dim) -> Value:
        """The source cell of each output cell, in TensorFlow's float32 arithmetic."""
        position = self._scaled_cells(b, source, target)
        if self.coordinates == "align_corners":
            position = b.add(position, 0.5)
        return b.cast(b.minimum(position, source - 1), DType.I64)

    def matrix(self, b: Builder, source: Dim, target: Dim) -> Value:
        """The float32 (target, source) matrix that resamples one axis."""
        if self.mode == "area":
            weights = _overlaps(b, source, target)
        elif self.mode == "gaussian":
            weights = self._gaussian_weights(b, source, target)
        else:
            centres = b.expand_dims(self._scaled_cells(b, source, target), 1)
            if self.coordinates == "half_pixel":
                centres = b.sub(centres, 0.5)
            weights = self._tap_weights(b, centres, source, target)
        return b.div(weights, b.reduce(ReduceSum, weights, [1], keepdims=True))

    def _scaled_cells(self, b: Builder, source: Dim, target: Dim) -> Value:
        cells = _cells(b, target)
        if self.coordinates == "align_corners":
            return b.mul(cells, _ratio(b, source - 1, dims.maximum(target - 1, 1)))
        if self.coordinates == "half_pixel":
            cells = b.add(cells, 0.5)
        return b.mul(cells, _ratio(b, source, target))

    def _tap_weights(self, b: Builder, centres: Value, source: Dim, target: Dim) -> Value:
        def weigh(taps: Value) -> Value:
            distance = b.emit(Abs(b.sub(taps, centres)))
            if self.antialias:
                distance = b.div(distance, b.maximum(_ratio(b, source, target), 1))
            return self._kernel(b, distance)

        cells = _cells(b, source)
        weights = weigh(cells)
        if self.clamp:
            for edge, outward in ((0, -1), (source - 1, 1)):
                outside = b.add(
                    b.constant([outward * step for step in range(1, 6)], DType.F32), edge
                )
                spill = b.reduce(ReduceSum, weigh(outside), [1], keepdims=True)
                weights = b.add(weights, b.mul(spill, b.cast(b.equal(cells, edge), DType.F32)))
        return weights

    def _gaussian_weights(self, b: Builder, source: Dim, target: Dim) -> Value:
        # The kernel jumps at its radius, so TensorFlow's order of roundings decides who is inside.
        step = b.div(1, _ratio(b, target, source))
        centres = b.expand_dims(b.mul(b.add(_cells(b, target), 0.5), step), 1)
        distance = b.emit(Abs(b.sub(b.add(_cells(b, source), 0.5), centres)))
        if self.antialias:
            distance = b.mul(distance, b.div(1, b.maximum(step, 1)))
        bell = b.emit(Exp(b.mul(b.mul(distance, distance), -2)))
        return b.where(b.less(distance, 1.5), bell, 0)

    def _kernel(self, b: Builder, distance: Value) -> Value:
        if self.mode == "linear":
            return b.maximum(b.sub(1, distance), 0)
        if self.mode == "cubic":
            a = self.cubic_a
            return _piecewise(b, distance, (a + 2, -a - 3, 0, 1), (a, -5 * a, 8 * a, -4 * a))
        if self.mode == "mitchell":
            return _piecewise(b, distance, (7 / 6, -2, 0, 8 / 9), (-7 / 18, 2, -10 / 3, 16 / 9))
        return _lanczos(b, distance, 3 if self.mode == "lanczos3" else 5)


class _Tabulated(Resize, abstract=True):
    def _scaled_cells(self, b: Builder, source: Dim, target: Dim) -> Value:
        entries = b.mul(super()._scaled_cells(b, source, target), _CUBIC_TABLE)
        return b.div(b.emit(Round(entries)), _CUBIC_TABLE)


def emit_tabulated(b: Builder, exact: Resize) -> Value:
    """A cubic resize as TensorFlow does it: with weights from a table, which are 1e-3 off."""
    inset = int(exact.coordinates == "align_corners")
    on_table = all(
        (source - inset) * (_CUBIC_TABLE // 2) % dims.maximum(target - inset, 1) == 0
        for source, target in zip(exact.spatial_shape, exact.sizes, strict=True)
    )
    return b.emit(exact) if on_table else _Tabulated(exact.x, **exact.attributes).decompose(b)


def _cells(b: Builder, count: Dim) -> Value:
    return b.cast(b.emit(Range(count)), DType.F32)


def _ratio(b: Builder, numerator: Dim, denominator: Dim) -> Value:
    return b.div(b.sizes(numerator, DType.F32), denominator)


def _overlaps(b: Builder, source: Dim, target: Dim) -> Value:
    """How much of each source cell each output cell covers, in units of 1 / target."""
    starts = b.expand_dims(b.mul(_cells(b, target), source), 1)
    cells = b.mul(_cells(b, source), target)
    ends = b.minimum(b.add(starts, source), b.add(cells, target))
    return b.maximum(b.sub(ends, b.maximum(starts, cells)), 0)


def _piecewise(b: Builder, x: Value, near: tuple[float, ...], far: tuple[float, ...]) -> Value:
    """One cubic below 1 and another below 2; coefficients run from the highest power down."""

    def cubic(coefficients: tuple[float, ...]) -> Value:
        total = b.like(coefficients[0], x.dtype)
        for coefficient in coefficients[1:]:
            total = b.add(b.mul(total, x), coefficient)
        return total

    return b.where(b.less(x, 1), cubic(near), b.where(b.less(x, 2), cubic(far), 0))


def _lanczos(b: Builder, distance: Value, radius: int) -> Value:
    angle = b.mul(b.maximum(distance, 1e-3), math.pi)
    sines = b.mul(b.emit(Sin(angle)), b.emit(Sin(b.div(angle, radius))))
    return b.where(b.less(distance, radius), b.div(b.mul(sines, radius), b.mul(angle, angle)), 0)


def _apply_band(b: Builder, x: Value, matrix: Value, width: Dim, axis: int) -> Value:
    """Multiply by a matrix whose rows have short runs of weights. A zero never meets a NaN."""
    source = matrix.shape[1]
    first = b.emit(ArgMax(b.cast(b.less(0, b.emit(Abs(matrix))), DType.F32), 1))
    run = b.add(first, b.emit(Range(width)))
    inside = b.minimum(run, source - 1)
    weights = b.where(b.equal(run, inside), b.emit(GatherElements(matrix, inside, 1)), 0)
    cells = b.where(b.equal(weights, 0), first, inside)

    def weighted(cells: Value, weights: Value) -> Value:
        trailing = (1,) * (x.rank - 1 - axis)
        return b.mul(b.emit(Gather(x, cells, axis)), b.reshape(weights, weights.shape + trailing))

    if not isinstance(width, int) or width > _MOST_UNROLLED:
        return b.reduce(ReduceSum, weighted(cells, weights), [axis + 1])
    return reduce(
        b.add, (weighted(b.index(cells, 1, k), b.index(weights, 1, k)) for k in range(width))
    )
