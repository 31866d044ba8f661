"""Ops that take no data: weights, sizes and ranges."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from irgraph.ir import dims
from irgraph.ir.dims import Dim, FreeSize
from irgraph.ir.op import Env, Op
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, DType, TensorType, shared_type
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value


@record
class Constant(Op):
    """Fixed data. `weight` is the source's name for it, while it is at most rearranged."""

    data: Tensor
    weight: str = ""

    foldable = False

    def infer(self) -> TensorType:
        return shared_type(self.data.dtype, self.data.shape)

    def evaluate(self, env: Env) -> Array:
        return self.data.load()


@record
class Sizes(Op):
    """An integer tensor whose elements, listed in row-major order, depend on free sizes."""

    elements: tuple[Dim, ...]
    shape: tuple[int, ...]
    dtype: DType = DType.I64

    foldable = False

    @staticmethod
    def holding(sizes: ArrayLike, dtype: DType) -> Sizes | Constant:
        """The op for an object array of sizes: a plain constant if none of them is free."""
        array = np.asarray(sizes, object)
        if not any(isinstance(size, FreeSize) for size in array.flat):
            return Constant(Tensor.of(array.astype(dtype.numpy)))
        elements = tuple(size if isinstance(size, FreeSize) else int(size) for size in array.flat)
        return Sizes(elements, array.shape, dtype)

    def infer(self) -> TensorType:
        self.require(self.dtype.is_integer, "sizes are integers")
        self.require(len(self.elements) == dims.product(self.shape), "elements must fill the shape")
        return TensorType(self.dtype, self.shape)

    def evaluate(self, env: Env) -> Array:
        return np.reshape(env.shape(self.elements), self.shape)


@record
class Range(Op):
    """The int64 vector 0, 1, ..., length - 1."""

    length: Dim

    def infer(self) -> TensorType:
        return TensorType(DType.I64, [self.length])

    def evaluate(self, env: Env) -> Array:
        return np.arange(env.size(self.length))


@record
class BindSize(Op):
    """Makes a computed int64 scalar a free size named `symbol`. The result is a range that long."""

    length: Value
    symbol: str

    def infer(self) -> TensorType:
        self.require(self.length.type == TensorType(DType.I64, ()), "length is an int64 scalar")
        return TensorType(DType.I64, [dims.symbol(self.symbol)])

    def evaluate(self, env: Env) -> Array:
        return np.arange(int(env[self.length]))

    @property
    def defined_symbols(self) -> tuple[str, ...]:
        return (self.symbol,)


def stored_parts(constant: Constant) -> dict[str, Tensor]:
    """The stored weights, by name, from which a constant was computed."""
    found: dict[str, Tensor] = {}
    pending, seen = [constant], set()
    while pending:
        each = pending.pop()
        if each.data.formula is None:
            if each.weight:
                found.setdefault(each.weight, each.data)
        elif each.data not in seen:
            seen.add(each.data)
            operands = (value.producer(Constant) for value in each.data.formula.operands)
            pending += reversed([operand for operand in operands if operand])
    return found


def constant_tensor(value: Value) -> Tensor | None:
    """A constant's data, not yet loaded."""
    constant = value.producer(Constant)
    return None if constant is None else constant.data


def constant_array(value: Value) -> Array | None:
    """A constant's numbers."""
    data = constant_tensor(value)
    return None if data is None else data.load()


def constant_scalar(value: Value) -> float | None:
    """The number in a constant that has one element, whatever its rank."""
    data = constant_tensor(value)
    return None if data is None or data.size != 1 else data.load().item()


def all_constant(*values: Value | None) -> bool:
    """Whether each operand that is present is a constant."""
    return all(value is None or value.producer(Constant) for value in values)


def known_sizes(value: Value) -> Array | None:
    """An integer or boolean tensor that is known at compile time, as an object array of sizes."""
    if sizes := value.producer(Sizes):
        return np.array(sizes.elements, object).reshape(sizes.shape)
    array = None if value.dtype.is_float else constant_array(value)
    return None if array is None else array.astype(object)
