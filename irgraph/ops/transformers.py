"""The parts of a transformer for which targets have kernels of their own."""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING

from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.op import Op
from irgraph.ir.types import TensorType, broadcast_shapes
from irgraph.ops.elementwise import Sqrt
from irgraph.ops.linear import MatMul, check_vector
from irgraph.ops.reductions import ReduceMean, Softmax
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder


def _check_broadcast(op: Op, name: str, value: Value, like: TensorType) -> None:
    fits = value.dtype is like.dtype and value.rank == like.rank
    sizes = zip(value.shape, like.shape, strict=False)
    fits = fits and all(size == 1 or dims.may_equal(size, whole) for size, whole in sizes)
    op.require(fits, f"{name} must be {like}, where any size may be 1")


@record
class Attention(Op):
    """softmax(scale * query @ key^T + bias) @ value, in the order (batch, heads, length, size).

    With fewer heads in the key and the value, each serves a run of the query's. A mask is a bias
    that is very low but finite, so a row that is wholly masked gives the mean of the values.
    """

    query: Value
    key: Value
    value: Value
    bias: Value | None = None
    scale: float = field(kw_only=True)

    def infer(self) -> TensorType:
        query, key, value = parts = self.query, self.key, self.value
        self.require(all(part.rank == 4 for part in parts), "each operand needs four axes")
        same = query.dtype.is_float and query.dtype is key.dtype is value.dtype
        self.require(same, "the operands must hold floats of one type")
        heads, groups = query.shape[1], dims.unify(key.shape[1], value.shape[1])
        divides = heads == groups or (groups != 0 and heads % groups == 0)
        self.require(divides, "the key's heads must divide those of the query")
        batch = broadcast_shapes(*(part.shape[:1] for part in parts))[0]
        dims.unify(query.shape[3], key.shape[3])
        rows = batch, heads, query.shape[2]
        scores = TensorType(query.dtype, (*rows, dims.unify(key.shape[2], value.shape[2])))
        if self.bias is not None:
            _check_broadcast(self, "bias", self.bias, scores)
        return TensorType(query.dtype, (*rows, value.shape[3]))

    def flops(self) -> Dim:
        pairs = dims.product(self.query.shape[:3]) * self.key.shape[2]
        return 2 * pairs * (self.key.shape[3] + self.value.shape[3])

    def decompose(self, b: Builder) -> Value:
        query = self.query if self.scale == 1 else b.mul(self.query, self.scale)
        return self.weigh(b, self.products(b, query))

    def products(self, b: Builder, query: Value) -> Value:
        """query @ key^T."""
        return _by_group(b, query, b.transpose(self.key, (0, 1, 3, 2)))

    def weigh(self, b: Builder, scaled: Value) -> Value:
        """The result, from the scaled products."""
        scores = scaled if self.bias is None else b.add(scaled, self.bias)
        return _by_group(b, b.emit(Softmax(scores, 3)), self.value)


def _by_group(b: Builder, x: Value, shared: Value) -> Value:
    """The rows of all heads of a group meet its matrix in one product, so that it is not copied."""
    (batch, heads, rows, size), groups = x.shape, shared.shape[1]
    grouped = x if heads == groups else b.reshape(x, (batch, groups, heads // groups * rows, size))
    product = b.emit(MatMul(grouped, shared))
    return b.reshape(product, (product.shape[0], heads, rows, shared.shape[3]))


@record
class RMSNorm(Op, mnemonic="rms_norm"):
    """x / sqrt(mean(x * x) + epsilon) * scale, over the last axis."""

    x: Value
    scale: Value | None = None
    epsilon: float = field(kw_only=True)

    def infer(self) -> TensorType:
        self.require(self.x.dtype.is_float and self.x.rank, "x must be a tensor of floats")
        check_vector(self, "scale", self.scale, self.x, self.x.shape[-1])
        return self.x.type

    def decompose(self, b: Builder) -> Value:
        return self.from_squares(b, b.mul(self.x, self.x))

    def from_squares(self, b: Builder, squares: Value) -> Value:
        mean = b.reduce(ReduceMean, squares, [-1], keepdims=True)
        result = b.div(self.x, b.emit(Sqrt(b.add(mean, self.epsilon))))
        return result if self.scale is None else b.mul(result, self.scale)


@record
class Rotary(Op):
    """Rotary embedding: turns each pair of elements that lie half the last axis apart.

    `cos` and `sin` are those of the angles. They broadcast against one half of x.
    """

    x: Value
    cos: Value
    sin: Value

    def infer(self) -> TensorType:
        self.require(self.x.dtype.is_float and self.x.rank, "x must be a tensor of floats")
        size = self.x.shape[-1]
        self.require(size % 2 == 0, "the last axis of x must have an even size")
        for name, table in (("cos", self.cos), ("sin", self.sin)):
            _check_broadcast(
                self, name, table, self.x.type.with_sizes({self.x.rank - 1: size // 2})
            )
        return self.x.type

    def decompose(self, b: Builder) -> Value:
        first, second = b.split(self.x, -1, 2)
        turned = (
            b.sub(b.mul(first, self.cos), b.mul(second, self.sin)),
            b.add(b.mul(second, self.cos), b.mul(first, self.sin)),
        )
        return b.concat(turned, -1)
