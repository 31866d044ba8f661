"""Functions that combine the elements along axes, and the normalisations built on them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from irgraph import ops
from irgraph.errors import ModelError
from irgraph.formulas.arithmetic import sqrt, square
from irgraph.ir.axes import normalize_axis
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.ops.normalization import standardize
from irgraph.transform.builder import Builder


def any_true(b: Builder, x: Value, axes: Iterable[int], keepdims: bool = False) -> Value:
    # A count, unlike a maximum, exists for an empty axis too.
    return b.less(0, b.reduce(ops.ReduceSum, b.cast(x, DType.F32), axes, keepdims))


def all_true(b: Builder, x: Value, axes: Iterable[int], keepdims: bool = False) -> Value:
    return b.emit(ops.Not(any_true(b, b.emit(ops.Not(x)), axes, keepdims)))


def position_of(b: Builder, kind: type[ops.ArgReduce], x: Value, axis: int, dtype: DType) -> Value:
    """Where the first greatest or least element lies on an axis, which is dropped."""
    numbers = b.cast(x, DType.F32) if x.dtype is DType.BOOL else x
    return b.cast(b.squeeze(b.emit(kind(numbers, normalize_axis(axis, x.rank))), [axis]), dtype)


def cumulative_product(
    b: Builder, x: Value, axis: int = 0, exclusive: bool = False, reverse: bool = False
) -> Value:
    def step(
        body: Builder, states: Sequence[Value], elements: Sequence[Value]
    ) -> tuple[list[Value], list[Value]]:
        product = body.mul(states[0], elements[0])
        return [product], [states[0] if exclusive else product]

    lines = b.move_axis(x, axis, 0)
    _, (products,) = b.scan(step, [b.full(lines.shape[1:], 1, x.dtype)], [lines], reverse)
    return b.move_axis(products, 0, axis)


def variance(b: Builder, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    centred = b.sub(x, b.reduce(ops.ReduceMean, x, axes, keepdims=True))
    return b.reduce(ops.ReduceMean, square(b, centred), axes, keepdims)


def euclidean_norm(b: Builder, x: Value, axes: Iterable[int], keepdims: bool = False) -> Value:
    squares = b.reduce(ops.ReduceSum, square(b, x), axes, keepdims)
    return b.cast(sqrt(b, squares if x.dtype.is_float else b.cast(squares, DType.F64)), x.dtype)


def unit_vectors(b: Builder, x: Value, axes: Iterable[int], least_square: float) -> Value:
    squares = b.reduce(ops.ReduceSum, square(b, x), axes, keepdims=True)
    return b.div(x, sqrt(b, b.maximum(squares, least_square)))


def rms_norm(b: Builder, x: Value, axes: Iterable[int], epsilon: float) -> Value:
    mean_square = b.reduce(ops.ReduceMean, square(b, x), axes, keepdims=True)
    return b.div(x, sqrt(b, b.add(mean_square, epsilon)))


def spread_over(b: Builder, parameter: Value, x: Value, axes: Sequence[int]) -> Value:
    """A parameter with the sizes of these axes of x, shaped to broadcast against it."""
    if parameter.rank == x.rank:
        return parameter
    sizes = [size for size in parameter.shape if size != 1]
    varying = [axis for axis in axes if x.shape[axis] != 1]
    if len(sizes) != len(varying):
        raise ModelError(f"a weight of shape {list(parameter.shape)} does not fit {x.type}")
    by_axis, first = dict(zip(varying, sizes, strict=True)), min(axes, default=x.rank)
    return b.reshape(parameter, [by_axis.get(axis, 1) for axis in range(first, x.rank)])


def affine(b: Builder, x: Value, axes: list[int], scale: Value | None, bias: Value | None) -> Value:
    """x * scale + bias, where both have the sizes of these axes."""
    x = x if scale is None else b.mul(x, spread_over(b, scale, x, axes))
    return x if bias is None else b.add(x, spread_over(b, bias, x, axes))


def layer_norm(
    b: Builder, x: Value, axes: list[int], scale: Value | None, bias: Value | None, epsilon: float
) -> Value:
    trailing = axes == list(range(axes[0], x.rank))
    if trailing and all(each.shape == x.shape[axes[0] :] for each in (scale, bias) if each):
        return b.emit(ops.LayerNorm(x, scale, bias, axis=axes[0], epsilon=epsilon))
    return affine(b, standardize(b, x, axes, epsilon), axes, scale, bias)


def local_response_norm(
    b: Builder, x: Value, radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    # A radius beyond the channels reaches nothing more.
    radius = min(radius, x.shape[-1] - 1) if isinstance(x.shape[-1], int) else radius
    return b.emit(ops.LRN(x, layout="NHWC", size=2 * radius + 1, alpha=alpha, beta=beta, bias=bias))
