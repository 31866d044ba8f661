"""Matrix products."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from irgraph.ir import dims
from irgraph.ir.axes import UNLABELLED
from irgraph.ir.dims import Dim
from irgraph.ir.op import Env, Op, result_types
from irgraph.ir.types import Array, TensorType, broadcast_shapes
from irgraph.ops.reductions import ReduceSum
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder

_BLAS_SPEEDUP = 16


def check_vector(op: Op, name: str, vector: Value | None, like: Value, size: Dim) -> None:
    """The type rule of a per-channel operand that may be absent."""
    expected = TensorType(like.dtype, [size])
    op.require(vector is None or vector.type.agrees_with(expected), f"{name} must be {expected}")


@record
class MatMul(Op, mnemonic="matmul"):
    """The product of the last two axes; the axes before them broadcast."""

    x: Value
    y: Value

    def infer(self) -> TensorType:
        x, y = self.x.type, self.y.type
        self.require(min(x.rank, y.rank) >= 2, "both operands need two axes or more")
        self.require(x.dtype is y.dtype, "the operands must have one dtype")
        dims.unify(x.shape[-1], y.shape[-2])
        batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
        return TensorType(x.dtype, (*batch, x.shape[-2], y.shape[-1]))

    def evaluate(self, env: Env) -> Array:
        return np.asarray(env[self.x] @ env[self.y])

    def multiply_adds(self) -> Dim:
        return result_types(self)[0].size * self.x.shape[-1]

    def work(self) -> Dim:
        speedup = _BLAS_SPEEDUP if self.x.dtype.is_float else 1
        return super().work() + self.multiply_adds() // speedup


@record
class Dense(Op):
    """An affine map of the last axis. The weight's order is "IO" or "OI"."""

    x: Value
    weight: Value
    bias: Value | None = None
    weight_layout: str = "IO"

    def required_axes(self) -> dict[str, str]:
        return {"weight": self.weight_layout}

    def infer(self) -> TensorType:
        x, weight = self.x.type, self.weight.type
        self.require(self.weight_layout in ("IO", "OI"), "the weight's order is IO or OI")
        self.require(x.rank >= 2 and weight.rank == 2, "x needs two axes or more, the weight two")
        self.require(x.dtype.is_float and x.dtype is weight.dtype, "wrong dtype")
        dims.unify(x.shape[-1], weight.shape[self.weight_layout.index("I")])
        units = weight.shape[self.weight_layout.index("O")]
        check_vector(self, "bias", self.bias, self.x, units)
        leading = x.axes[:-1]
        label = UNLABELLED if "C" in leading else "C"
        return TensorType(x.dtype, (*x.shape[:-1], units), leading + label)

    def multiply_adds(self) -> Dim:
        return dims.product(self.x.shape[:-1]) * self.weight.type.size

    def decompose(self, b: Builder) -> Value:
        product = b.emit(MatMul(self.x, b.reorder(self.weight, self.weight_layout, "IO")))
        return product if self.bias is None else b.add(product, self.bias)


class _Factor(NamedTuple):
    """A value with a letter for each axis."""

    value: Value
    letters: str

    def size(self, letter: str) -> Dim:
        return self.value.shape[self.letters.index(letter)]

    def summed_except(self, b: Builder, needed: str) -> _Factor:
        axes = [axis for axis, letter in enumerate(self.letters) if letter not in needed]
        return _Factor(b.reduce(ReduceSum, self.value, axes), _among(self.letters, needed))

    def grouped(self, b: Builder, batch: str, rows: str, columns: str) -> Value:
        """As a stack of matrices."""
        ordered = b.reorder(self.value, self.letters, batch + rows + columns)
        matrix = (dims.product(map(self.size, group)) for group in (rows, columns))
        return b.reshape(ordered, [*map(self.size, batch), *matrix])


def _among(letters: Iterable[str], others: str) -> str:
    return "".join(letter for letter in letters if letter in others)


@record
class Einsum(Op):
    """`numpy.einsum` with an explicit output, no ellipsis, and no letter twice in one term."""

    values: tuple[Value, ...]
    equation: str

    def evaluate(self, env: Env) -> Array:
        arrays = (env[value] for value in self.values)
        return np.asarray(np.einsum(self.equation, *arrays, optimize=True))

    def multiply_adds(self) -> Dim:
        terms = zip(self.equation.partition("->")[0].split(","), self.values, strict=True)
        extents = {c: n for term, value in terms for c, n in zip(term, value.shape, strict=True)}
        return (len(self.values) - 1) * dims.product(extents.values())

    def decompose(self, b: Builder) -> Value:
        inputs, arrow, output = self.equation.partition("->")
        terms = inputs.split(",")
        ranks = [value.rank for value in self.values]
        self.require(arrow and list(map(len, terms)) == ranks, "the equation must fit the operands")
        plain = all(len(set(filter(str.isalpha, term))) == len(term) for term in (*terms, output))
        self.require(plain and set(output) <= set(inputs), "each term needs distinct letters")
        left, *others = map(_Factor, self.values, terms)
        for index, right in enumerate(others, start=2):
            left = _contract(b, left, right, output + "".join(terms[index:]))
        left = left.summed_except(b, output)
        return b.reorder(left.value, left.letters, output)


def _contract(b: Builder, left: _Factor, right: _Factor, needed: str) -> _Factor:
    """One matrix product that sums over the shared letters which are not needed later."""
    left = left.summed_except(b, needed + right.letters)
    right = right.summed_except(b, needed + left.letters)
    shared = _among(left.letters, right.letters)
    batch = _among(shared, needed)
    inner = "".join(letter for letter in shared if letter not in batch)
    rows, columns = ("".join(c for c in f.letters if c not in shared) for f in (left, right))
    # Against a single matrix the rows need not be merged, which free sizes would make dear.
    split = 0 if batch else max(len(rows) - 1, 0)
    stacked = left.grouped(b, batch + rows[:split], rows[split:], inner)
    product = b.emit(MatMul(stacked, right.grouped(b, batch, inner, columns)))
    shape = [*product.shape[: len(batch)], *map(left.size, rows), *map(right.size, columns)]
    return _Factor(b.reshape(product, shape), batch + rows + columns)
