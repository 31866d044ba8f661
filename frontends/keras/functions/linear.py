"""Products of tensors."""

from __future__ import annotations

import string
from collections import Counter
from typing import Any

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.functions.arguments import (
    Floats,
    Ints,
    Operand,
    as_ints,
    axes_of,
    piece_count,
    plain,
    promote,
)
from irgraph.frontends.keras.functions.reductions import norm
from irgraph.frontends.keras.functions.shapes import swap_axes
from irgraph.frontends.keras.functions.table import define
from irgraph.frontends.keras.layers.merging import batch_dot
from irgraph.frontends.tensorflow.convert.converters import convert_node
from irgraph.frontends.tensorflow.model.nodes import TFNode
from irgraph.ir import dims
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder


@define("ops.matmul")
def _matmul(b: Builder, x1: Operand, x2: Operand) -> Value:
    x, y = promote(b, x1, x2)
    if x.rank == 1:
        return b.squeeze(_matmul(b, b.expand_dims(x, 0), y), [-min(y.rank, 2)])
    if y.rank == 1:
        return b.squeeze(_matmul(b, x, b.expand_dims(y, 1)), [-1])
    is_weight = y.rank == 2 and y.dtype.is_float and ops.all_constant(y)
    return b.emit(ops.Dense(x, y) if is_weight else ops.MatMul(x, y))


@define("tf.matmul(a, b)")
def _matmul_of_transposes(
    b: Builder,
    x: Operand,
    y: Operand,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Value:
    swapped = zip(
        promote(b, x, y), (transpose_a or adjoint_a, transpose_b or adjoint_b), strict=True
    )
    return _matmul(b, *(swap_axes(b, value, -1, -2) if swap else value for value, swap in swapped))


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
    return _matmul(b, *(b.reshape(x, [-1]) for x in promote(b, x1, x2)))


@define("K.batch_dot")
def _batch_dot(layer: Layer, x: Floats, y: Floats, axes: Ints | None = None) -> Value:
    if max(x.rank, y.rank) > 3 and layer.dialect.predates(2, 4):
        raise UnsupportedError("before Keras 2.4, batch_dot of more than 3 axes had two meanings")
    pair = (x.rank - 1, max(y.rank - 2, 1)) if axes is None else (axes[0], axes[-1])
    return batch_dot(layer.b, x, y, pair)


@define("ops.einsum tf.einsum(equation)")
def _einsum(b: Builder, subscripts: str, *operands: Operand) -> Value:
    if "->" not in subscripts:
        counts = Counter(letter for letter in subscripts if letter in string.ascii_letters)
        once = "".join(sorted(letter for letter, count in counts.items() if count == 1))
        subscripts += "->" + ("..." if "..." in subscripts else "") + once
    node = TFNode("einsum", "Einsum", attributes={"equation": subscripts})
    (result,) = convert_node(node, promote(b, *operands), b)
    assert isinstance(result, Value)
    return result


@define("ops.cdist")
def _distances(b: Builder, x: Floats, y: Floats) -> Value:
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
    u, v = (
        [b.index(x, source, position) for position in range(piece_count(x.shape[source]))]
        for x, source in zip(promote(b, x1, x2), sources, strict=True)
    )
    if (len(u), len(v)) != (3, 3):
        raise UnsupportedError("a cross product is supported for vectors of 3 elements")
    return b.stack(
        [b.sub(b.mul(u[k - 2], v[k - 1]), b.mul(u[k - 1], v[k - 2])) for k in range(3)], target
    )
