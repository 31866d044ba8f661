"""Matrix products, and ops on the diagonals of matrices."""

from __future__ import annotations

import string

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


@tf_op("MatMul")
def matmul(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    x = _swapped(b, x, op.attribute("transpose_a", False))
    return b.emit(ops.MatMul(x, _swapped(b, y, op.attribute("transpose_b", False))))


@tf_op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    dtype = op.attribute("Tout", x.dtype)
    x = _swapped(b, b.cast(x, dtype), op.attribute("adj_x", False))
    return b.emit(ops.MatMul(x, _swapped(b, b.cast(y, dtype), op.attribute("adj_y", False))))


def _swapped(b: Builder, matrices: Value, swap: bool) -> Value:
    return b.move_axis(matrices, -1, -2) if swap else matrices


@tf_op("Einsum")
def einsum(op: TFOp, b: Builder, *inputs: Value) -> Value:
    equation = op.attribute("equation").replace(" ", "")
    left, output = equation.split("->")
    terms = left.split(",")
    hidden = [x.rank - len(term.replace("...", "")) for x, term in zip(inputs, terms, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    batch = spare[: max(hidden)]
    values, spelled = [], []
    for x, term, count in zip(inputs, terms, hidden, strict=True):
        x, letters = _diagonals(b, x, term.replace("...", batch[len(batch) - count :]))
        values.append(x)
        spelled.append(letters)
    return b.emit(ops.Einsum(tuple(values), f"{','.join(spelled)}->{output.replace('...', batch)}"))


def _diagonals(b: Builder, x: Value, letters: str) -> tuple[Value, str]:
    """Take the diagonal for each letter that occurs twice."""
    while repeated := next((letter for letter in letters if letters.count(letter) > 1), None):
        pair = letters.index(repeated), letters.rindex(repeated)
        others = [axis for axis in range(x.rank) if axis not in pair]
        x = _diagonal(b, b.transpose(x, [*others, *pair]), 0)
        letters = "".join(letters[axis] for axis in others) + repeated
    return x, letters


def _diagonal(b: Builder, x: Value, offset: int) -> Value:
    *batch, rows, columns = x.shape
    length = dims.minimum(rows + min(offset, 0), columns - max(offset, 0))
    first = offset if offset >= 0 else -offset * columns
    cells = b.add(b.mul(b.emit(ops.Range(length)), columns + 1), first)
    return b.emit(ops.Gather(b.reshape(x, [*batch, rows * columns]), cells, len(batch)))


def _diagonal_numbers(b: Builder, rows: Dim, columns: Dim) -> Value:
    """For each cell of a matrix, its column less its row."""
    return b.sub(b.emit(ops.Range(columns)), b.expand_dims(b.emit(ops.Range(rows)), 1))


def _single_diagonal(op: TFOp, k: Value | None) -> int:
    op.attribute("align", "")  # It only says how to pack several diagonals.
    offsets = {0} if k is None else set(op.integers(k))
    if len(offsets) != 1:
        raise UnsupportedError("k must name one diagonal, not a band")
    return offsets.pop()


@tf_op("MatrixBandPart")
def band_part(op: TFOp, b: Builder, x: Value, num_lower: Value, num_upper: Value) -> Value:
    numbers = _diagonal_numbers(b, *x.shape[-2:])
    sides = ((b.emit(ops.Neg(numbers)), num_lower), (numbers, num_upper))
    for distance, width in sides:
        width = b.cast(width, DType.I64)
        outside = b.emit(ops.And(b.less(-1, width), b.less(width, distance)))
        known = ops.constant_scalar(width)
        x = x if known is not None and known < 0 else b.where(outside, 0, x)
    return x


@tf_op("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def diagonal_part(
    op: TFOp, b: Builder, x: Value, k: Value | None = None, padding: Value | None = None
) -> Value:
    return _diagonal(b, x, _single_diagonal(op, k))


@tf_op("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def diagonal_matrix(
    op: TFOp,
    b: Builder,
    diagonal: Value,
    k: Value | None = None,
    num_rows: Value | None = None,
    num_cols: Value | None = None,
    padding: Value | None = None,
) -> Value:
    offset, length = _single_diagonal(op, k), diagonal.shape[-1]
    rows, columns = (-1 if size is None else op.size(size) for size in (num_rows, num_cols))
    if rows == columns == -1:
        rows = columns = length + abs(offset)
    rows = length - min(offset, 0) if rows == -1 else rows
    columns = length + max(offset, 0) if columns == -1 else columns
    first = max(offset, 0)
    by_column = b.pad(diagonal, {-1: (first, columns - first - length)})
    on_diagonal = b.equal(_diagonal_numbers(b, rows, columns), offset)
    return b.where(on_diagonal, b.expand_dims(by_column, -2), padding or 0)


@tf_op("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonal(op: TFOp, b: Builder, x: Value, diagonal: Value, k: Value | None = None) -> Value:
    rows, columns = map(b.sizes, x.shape[-2:])
    return diagonal_matrix(op, b, diagonal, k, rows, columns, x)


@tf_op("Cross")
def cross(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    def turned(vectors: Value, by: int) -> Value:
        return b.concat(b.split(vectors, -1, [by, 3 - by])[::-1], -1)

    return b.sub(b.mul(turned(x, 1), turned(y, 2)), b.mul(turned(x, 2), turned(y, 1)))
