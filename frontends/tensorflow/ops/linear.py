"""Matrix products, and ops on the diagonals of matrices."""

from __future__ import annotations

from irgraph.errors import UnsupportedError
from irgraph.formulas import linear
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder


@tf_op("MatMul")
def matmul(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return linear.matmul(b, x, y, *(op.attribute(f"transpose_{side}", False) for side in "ab"))


@tf_op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    x, y = (b.cast(factor, op.attribute("Tout", x.dtype)) for factor in (x, y))
    return linear.matmul(b, x, y, op.attribute("adj_x", False), op.attribute("adj_y", False))


@tf_op("Einsum")
def einsum(op: TFOp, b: Builder, *inputs: Value) -> Value:
    return linear.einsum(b, op.attribute("equation", ""), *inputs)


def _single_diagonal(op: TFOp, k: Value | None) -> int:
    op.attribute("align", "")  # It only says how to pack several diagonals.
    offsets = {0} if k is None else set(op.integers(k))
    if len(offsets) != 1:
        raise UnsupportedError("k must name one diagonal, not a band")
    return offsets.pop()


@tf_op("MatrixBandPart")
def band_part(op: TFOp, b: Builder, x: Value, num_lower: Value, num_upper: Value) -> Value:
    return linear.band(b, x, num_lower, num_upper)


@tf_op("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def diagonal_part(
    op: TFOp, b: Builder, x: Value, k: Value | None = None, padding: Value | None = None
) -> Value:
    return linear.diagonal(b, x, _single_diagonal(op, k), -2, -1)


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
    return linear.diagonal_matrix(b, diagonal, offset, rows, columns, padding or 0)


@tf_op("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonal(op: TFOp, b: Builder, x: Value, diagonal: Value, k: Value | None = None) -> Value:
    return linear.diagonal_matrix(b, diagonal, _single_diagonal(op, k), x.shape[-2], x.shape[-1], x)


@tf_op("Cross")
def cross(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return linear.cross(b, x, y)
