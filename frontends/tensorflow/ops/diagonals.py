"""Ops that read or write one diagonal of each matrix, or a band of them packed into rows."""

from __future__ import annotations

from dataclasses import dataclass

from irgraph import ops
from irgraph.formulas import indexing, linear
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder, Operand

_ALIGNMENTS = {
    f"{upper}_{lower}": (upper == "RIGHT", lower == "RIGHT")
    for upper in ("LEFT", "RIGHT")
    for lower in ("LEFT", "RIGHT")
}


@dataclass(frozen=True)
class _Band:
    """The diagonals from `low` to `high`. Packed, the highest comes first."""

    b: Builder
    low: Value
    high: Value
    has_axis: bool
    right_aligned: tuple[bool, bool]
    """For the diagonals above the main one, and for those below it."""

    @property
    def single(self) -> int | None:
        offset = None if self.has_axis else ops.constant_scalar(self.low)
        return None if offset is None else int(offset)

    def lead(self, offsets: Value, rows: Dim, columns: Dim, longest: Dim) -> Value:
        """How many unused cells come before each of these diagonals in its row."""
        b = self.b
        slack = b.sub(longest, self.length(offsets, offsets, rows, columns))
        upper, lower = (b.mul(slack, int(is_right)) for is_right in self.right_aligned)
        return b.where(b.less(offsets, 0), lower, upper)

    def length(self, low: Value, high: Value, rows: Dim, columns: Dim) -> Value:
        """That of the longest diagonal from `low` to `high`."""
        b = self.b
        return b.minimum(b.add(b.minimum(high, 0), rows), b.sub(columns, b.maximum(low, 0)))

    def unpack(self, packed: Value, rows: Dim, columns: Dim, elsewhere: Operand) -> Value:
        b, longest = self.b, packed.shape[-1]
        if self.single is not None:
            return linear.diagonal_matrix(b, packed, self.single, rows, columns, elsewhere)
        offsets = linear.offsets(b, rows, columns)
        places = b.sub(b.emit(ops.Range(columns)), b.maximum(offsets, 0))
        places = b.add(places, self.lead(offsets, rows, columns, longest))
        cells = b.add(b.mul(b.sub(self.high, offsets), longest), places)
        outside = b.binary(ops.Or, b.less(offsets, self.low), b.less(self.high, offsets))
        flat = b.reshape(packed, (*packed.shape[: -1 - self.has_axis], -1))
        return _gathered(b, flat, cells, outside, elsewhere)

    def pack(self, x: Value, padding: Operand) -> Value:
        b, (*batch, rows, columns) = self.b, x.shape
        if self.single is not None:
            return linear.diagonal(b, x, self.single, -2, -1)
        longest = b.bind_size(self.length(self.low, self.high, rows, columns))
        offsets = self.high
        if self.has_axis:
            count = b.bind_size(b.add(b.sub(self.high, self.low), 1))
            offsets = b.sub(self.high, b.expand_dims(b.emit(ops.Range(count)), 1))
        places = b.sub(b.emit(ops.Range(longest)), self.lead(offsets, rows, columns, longest))
        is_used = b.less(places, self.length(offsets, offsets, rows, columns))
        outside = b.binary(ops.Or, b.less(places, 0), b.emit(ops.Not(is_used)))
        row, column = b.sub(places, b.minimum(offsets, 0)), b.add(places, b.maximum(offsets, 0))
        cells = b.add(b.mul(row, columns), column)
        return _gathered(b, b.reshape(x, (*batch, rows * columns)), cells, outside, padding)


def _gathered(b: Builder, flat: Value, cells: Value, outside: Value, fill: Operand) -> Value:
    picked = b.emit(ops.Gather(flat, b.where(outside, 0, cells), flat.rank - 1))
    return b.where(outside, fill, picked)


def _band(op: TFOp, b: Builder, k: Value | None) -> _Band:
    default = "RIGHT_LEFT" if op.type.endswith("V3") else "LEFT_LEFT"
    right_aligned = op.choice("align", _ALIGNMENTS, default)
    ends = indexing.columns(b, b.reshape(b.cast(k or b.constant(0), DType.I64), [-1]))
    low, high = ends[0], ends[-1]
    is_single = b.constant(True) if low is high else b.equal(low, high)
    if not ops.all_constant(is_single):
        # Two equal ends would take an axis away. This index then stops the run instead.
        high = indexing.take(b, b.stack([low, high], 0), b.add(b.cast(is_single, DType.I64), 1))
    return _Band(b, low, high, not ops.constant_scalar(is_single), right_aligned)


@tf_op("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def diagonal_part(
    op: TFOp, b: Builder, x: Value, k: Value | None = None, padding: Value | None = None
) -> Value:
    return _band(op, b, k).pack(x, padding or 0)


@tf_op("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def diagonal_matrix(op: TFOp, b: Builder, diagonal: Value, *options: Value) -> Value:
    k, *wanted, padding = options or (None, b.constant(-1), b.constant(-1), 0)
    band, longest = _band(op, b, k), diagonal.shape[-1]
    least = b.sub(longest, b.minimum(band.high, 0)), b.add(b.maximum(band.low, 0), longest)
    rows, columns = (b.cast(size, DType.I64) for size in wanted)
    are_both_open = b.less(b.maximum(rows, columns), 0)
    shape = [
        op.size(b.where(b.less(size, 0), b.where(are_both_open, b.maximum(*least), own), size))
        for size, own in zip((rows, columns), least, strict=True)
    ]
    return band.unpack(diagonal, shape[0], shape[1], padding)


@tf_op("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonal(op: TFOp, b: Builder, x: Value, diagonal: Value, k: Value | None = None) -> Value:
    return _band(op, b, k).unpack(diagonal, x.shape[-2], x.shape[-1], x)
