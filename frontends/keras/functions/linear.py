"""Products of tensors."""

from __future__ import annotations

from typing import Any

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas import linear
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.functions.arguments import (
    Floats,
    Ints,
    OnlyFloats,
    Operand,
    as_ints,
    axes_of,
    piece_count,
    plain,
    promote,
)
from irgraph.frontends.keras.functions.reductions import accumulator, norm
from irgraph.frontends.keras.functions.table import define
from irgraph.frontends.keras.layers.merging import stated_dot
from irgraph.ir import dims
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


def _wide_if_int8(b: Builder, operands: list[Value]) -> list[Value]:
    """Keras 3 sums the products of int8 in int32."""
    return [b.cast(x, DType.I32) if x.dtype is DType.I8 else x for x in operands]


@define("ops.matmul")
def _keras_matmul(b: Builder, x1: Operand, x2: Operand) -> Value:
    pair = promote(b, x1, x2)
    x, y = _wide_if_int8(b, pair) if min(each.rank for each in pair) > 1 else pair
    return _matmul(b, x, y)


@define("tf.matmul(a, b)")
def _matmul(
    b: Builder,
    x: Operand,
    y: Operand,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Value:
    left, right = promote(b, x, y)
    if left.dtype is DType.BOOL:
        raise UnsupportedError("a product of boolean matrices is not supported; cast them first")
    return linear.matmul(b, left, right, transpose_a or adjoint_a, transpose_b or adjoint_b)


@define("ops.tensordot tf.tensordot(a, b)")
def _tensordot(b: Builder, x1: Operand, x2: Operand, axes: Any = 2) -> Value:
    x, y = promote(b, x1, x2)
    axes = plain(axes)
    if isinstance(axes, int):
        leading = list(range(piece_count(axes)))
        axes = [axis - axes for axis in leading], leading
    left, right = (axes_of(v, as_ints(b, listed)) for v, listed in zip((x, y), axes, strict=True))
    rows = [axis for axis in range(x.rank) if axis not in left]
    columns = [axis for axis in range(y.rank) if axis not in right]

    def matrix(value: Value, first: list[int], second: list[int]) -> Value:
        sizes = [dims.product(value.shape[axis] for axis in group) for group in (first, second)]
        return b.reshape(b.transpose(value, first + second), sizes)

    product = _matmul(b, matrix(x, rows, left), matrix(y, right, columns))
    return b.reshape(product, [*(x.shape[a] for a in rows), *(y.shape[a] for a in columns)])


@define("ops.dot K.dot(x, y)")
def _dot(b: Builder, x1: Operand, x2: Operand) -> Value:
    x, y = promote(b, x1, x2)
    if 0 in (x.rank, y.rank):
        return b.mul(x, y)
    return _matmul(b, x, y) if y.rank <= 2 else _tensordot(b, x, y, (-1, -2))


@define("ops.inner")
def _inner(b: Builder, x1: Operand, x2: Operand) -> Value:
    return _tensordot(b, x1, x2, (-1, -1))


@define("ops.outer")
def _outer(b: Builder, x1: Operand, x2: Operand) -> Value:
    x, y = promote(b, x1, x2)
    return b.mul(b.reshape(x, (-1, 1)), b.reshape(y, [-1]))


@define("ops.vdot")
def _flat_dot(b: Builder, x1: Operand, x2: Operand) -> Value:
    x, y = (b.reshape(each, [-1]) for each in promote(b, x1, x2))
    return _matmul(b, x, y)


@define("K.batch_dot")
def _batch_dot(layer: Layer, x: Floats, y: Floats, axes: Ints | None = None) -> Value:
    pair = (x.rank - 1, max(y.rank - 2, 1)) if axes is None else (axes[0], axes[-1])
    return stated_dot(layer, x, y, pair)


@define("ops.einsum")
def _keras_einsum(b: Builder, subscripts: str, *operands: Operand) -> Value:
    return linear.einsum(b, subscripts, *_wide_if_int8(b, promote(b, *operands)))


@define("tf.einsum(equation)")
def _einsum(b: Builder, subscripts: str, *operands: Operand) -> Value:
    if not operands:
        raise UnsupportedError(
            "Keras 2 saves no operands of tf.einsum; compile the live model or its SavedModel"
        )
    return linear.einsum(b, subscripts, *promote(b, *operands))


@define("ops.cdist")
def _distances(b: Builder, x: OnlyFloats, y: OnlyFloats) -> Value:
    return norm(b, b.sub(b.expand_dims(x, -2), b.expand_dims(y, -3)), axis=(-1,))


@define("ops.cross tf.cross(a, b)")
def _cross(
    b: Builder,
    x1: Operand,
    x2: Operand,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Value:
    *sources, target = (axisa, axisb, axisc) if axis is None else (axis, axis, axis)
    x, y = (b.move_axis(v, a, -1) for v, a in zip(promote(b, x1, x2), sources, strict=True))
    return b.move_axis(linear.cross(b, x, y), -1, target)


@define("ops.tril")
def _lower_triangle(b: Builder, x: Value, k: int = 0) -> Value:
    return linear.zeroed(b, x, b.less(k, linear.offsets(b, *x.shape[-2:])))


@define("ops.triu")
def _upper_triangle(b: Builder, x: Value, k: int = 0) -> Value:
    return linear.zeroed(b, x, b.less(linear.offsets(b, *x.shape[-2:]), k))


@define("tf.diag")
def _diagonal_matrix(b: Builder, diagonal: Value) -> Value:
    return linear.diagonal_matrix(b, diagonal, 0, diagonal.shape[-1], diagonal.shape[-1], 0)


define("tf.band_part(input)")(linear.band)
define("ops.diagonal")(linear.diagonal)


@define("ops.trace")
def _wide_trace(b: Builder, x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return _trace(b, accumulator(b, x), offset, axis1, axis2)


@define("tf.trace(x, offset, axis1=-2, axis2=-1)")
def _trace(b: Builder, x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return b.reduce(ops.ReduceSum, linear.diagonal(b, x, offset, axis1, axis2), [-1])
