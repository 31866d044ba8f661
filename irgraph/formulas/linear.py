"""Products of tensors, and the diagonals of matrices."""

from __future__ import annotations

import string

from irgraph import ops
from irgraph.errors import ModelError, shown
from irgraph.formulas.movement import roll
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder, Operand


def matmul(b: Builder, x: Value, y: Value, swap_x: bool = False, swap_y: bool = False) -> Value:
    """NumPy's product, which takes vectors too. A swapped matrix is transposed first."""
    if x.rank == 1:
        return b.squeeze(matmul(b, b.expand_dims(x, 0), y, False, swap_y), [-min(y.rank, 2)])
    if y.rank == 1:
        return b.squeeze(matmul(b, x, b.expand_dims(y, 1), swap_x), [-1])
    x, y = (b.move_axis(v, -1, -2) if swap else v for v, swap in ((x, swap_x), (y, swap_y)))
    return b.emit(ops.MatMul(x, y))


def einsum(b: Builder, equation: str, *inputs: Value) -> Value:
    """NumPy's, with ellipses, diagonals and an output that may be left implicit."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    terms = left.split(",")
    if len(terms) != len(inputs):
        raise ModelError(f"the equation {shown(equation)} does not fit {len(inputs)} operands")
    hidden = [x.rank - len(term.replace("...", "")) for x, term in zip(inputs, terms, strict=True)]
    batch = "".join(c for c in string.ascii_letters if c not in equation)[: max(hidden)]
    values, written = [], []
    for x, term, count in zip(inputs, terms, hidden, strict=True):
        letters = term.replace("...", batch[len(batch) - count :])
        while repeated := next((letter for letter in letters if letters.count(letter) > 1), None):
            pair = letters.index(repeated), letters.rindex(repeated)
            x = diagonal(b, x, 0, *pair)
            letters = "".join(c for axis, c in enumerate(letters) if axis not in pair) + repeated
        values.append(x)
        written.append(letters)
    return b.emit(ops.Einsum(tuple(values), f"{','.join(written)}->{output.replace('...', batch)}"))


def cross(b: Builder, x: Value, y: Value) -> Value:
    """Of vectors on the last axis."""
    if not all(dims.may_equal(vectors.shape[-1], 3) for vectors in (x, y)):
        raise ModelError("a cross product is supported for vectors of 3 elements")
    x1, y1, x2, y2 = (roll(b, v, b.sizes(-by), -1) for by in (1, 2) for v in (x, y))
    return b.sub(b.mul(x1, y2), b.mul(x2, y1))


def offsets(b: Builder, rows: Dim, columns: Dim) -> Value:
    """For each cell of a matrix, its column less its row."""
    return b.sub(b.emit(ops.Range(columns)), b.expand_dims(b.emit(ops.Range(rows)), 1))


def diagonal(b: Builder, x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """The two axes give way to a last one."""
    pair = [range(x.rank)[axis] for axis in (axis1, axis2)]
    x = b.transpose(x, [*(axis for axis in range(x.rank) if axis not in pair), *pair])
    *batch, rows, columns = x.shape
    row, column = max(-offset, 0), max(offset, 0)
    count = dims.maximum(dims.minimum(rows - row, columns - column, empty=True), 0, empty=True)
    cells = b.add(b.mul(b.emit(ops.Range(count)), columns + 1), row * columns + column)
    return b.emit(ops.Gather(b.reshape(x, [*batch, rows * columns]), cells, len(batch)))


def diagonal_matrix(
    b: Builder, cells: Value, offset: int, rows: Dim, columns: Dim, elsewhere: Operand
) -> Value:
    first = max(offset, 0)
    by_column = b.pad(cells, {-1: (first, columns - first - cells.shape[-1])})
    on_diagonal = b.equal(offsets(b, rows, columns), offset)
    return b.where(on_diagonal, b.expand_dims(by_column, -2), elsewhere)


def zeroed(b: Builder, x: Value, where: Value) -> Value:
    if x.dtype is DType.BOOL:
        return b.emit(ops.And(b.emit(ops.Not(where)), x))
    return b.where(where, 0, x)


def band(b: Builder, x: Value, num_lower: Value, num_upper: Value) -> Value:
    """Keep so many diagonals below and above the main one; a negative number keeps them all."""
    above = offsets(b, *x.shape[-2:])
    for distance, width in ((b.emit(ops.Neg(above)), num_lower), (above, num_upper)):
        known, width = ops.constant_scalar(width), b.cast(width, DType.I64)
        if known is None or known >= 0:
            x = zeroed(b, x, b.emit(ops.And(b.less(-1, width), b.less(width, distance))))
    return x
