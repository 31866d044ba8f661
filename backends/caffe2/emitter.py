"""What a spelling writes with: operators, constants, and sizes that are computed at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from irgraph.backends.caffe2.net import DATA_TYPES, Argument, Blob, Operator
from irgraph.errors import IRError
from irgraph.ir import dims
from irgraph.ir.dims import Dim, Shape
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType, TensorType

Input: TypeAlias = Value | Blob

# These insist on writing statistics or sizes besides their result.
_SPARE_OUTPUTS = {"Reshape": 1, "Concat": 1, "LayerNorm": 2}


class Emitter:
    """Collects the operators of one graph. That of a loop's body has the emitter `outer`."""

    node: Node
    """The node that is being spelled."""

    def __init__(self, graph: Graph, inputs: Sequence[Blob], outer: Emitter | None = None) -> None:
        self.graph = graph
        self.operators: list[Operator] = []
        self.blobs = dict(zip(graph.inputs, inputs, strict=True))
        self.label = ""
        """The source layer that new operators and blobs are named after."""
        self._outer = outer
        self._constants: dict[object, Blob] = outer._constants if outer else {}
        self._sources = graph.symbol_sources()
        self._known_symbols: set[str] = {*self._sources, *(outer._known_symbols if outer else ())}
        self._sizes: dict[Shape, Blob] = {}

    @property
    def result(self) -> Value:
        return self.node.result

    def blob(self, operand: Input) -> Blob:
        return operand if isinstance(operand, Blob) else self.blobs[operand]

    def op(self, kind: str, *inputs: Input, **arguments: Argument) -> Blob:
        """Add an operator, and give its result."""
        return self.op_with_outputs(1 + _SPARE_OUTPUTS.get(kind, 0), kind, *inputs, **arguments)[0]

    def op_with_outputs(
        self, count: int, kind: str, *inputs: Input, **arguments: Argument
    ) -> list[Blob]:
        outputs = [Blob(f"{self.label}/{kind}".lstrip("/")) for _ in range(count)]
        self.op_into(outputs, kind, *inputs, **arguments)
        return outputs

    def op_into(
        self, outputs: list[Blob], kind: str, *inputs: Input, **arguments: Argument
    ) -> None:
        blobs = list(map(self.blob, inputs))
        self.operators.append(Operator(kind, blobs, outputs, arguments, self.label))

    def aten(self, function: str, *inputs: Input, **arguments: Argument) -> Blob:
        """Call one of PyTorch's kernels: the last resort, where Caffe2 has none of its own."""
        result = self.op("ATen", *inputs, operator=function, **arguments)
        result.pinned = True  # The memory is PyTorch's.
        return result

    def weight(self, data: Tensor, name: str) -> Blob:
        blob = Blob(name, TensorType(data.dtype, data.shape), data)
        return self._constants.setdefault(data.identity, blob)

    def constant(self, numbers: ArrayLike, dtype: DType) -> Blob:
        """A small constant, which is shared with its equals."""
        array = np.asarray(numbers, dtype.numpy)
        key = dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = self.weight(Tensor.of(array), "constant")
        return self._constants[key]

    def full(self, shape: Shape, fill: float, dtype: DType) -> Blob:
        """A tensor that is filled on every run. A float is rounded to float32."""
        value = float(fill) if dtype.is_float else int(fill)
        arguments: dict[str, Argument] = {"value": value, "dtype": DATA_TYPES[dtype]}
        if (fixed := fixed_sizes(shape)) is not None:
            return self.op("ConstantFill", shape=fixed, **arguments)
        return self.op("ConstantFill", self.sizes(shape), input_as_shape=1, **arguments)

    def size(self, size: Dim) -> Blob:
        """One size, as an int64 vector of length 1."""
        return self.sizes((size,))

    def sizes(self, sizes: Shape) -> Blob:
        """An int64 vector. It is computed once, and outside every loop that it can be."""
        if (fixed := fixed_sizes(sizes)) is not None:
            return self.constant(fixed, DType.I64)
        if self._outer and all(dims.symbols(size) <= self._outer._known_symbols for size in sizes):
            return self._outer.sizes(sizes)
        if sizes not in self._sizes:
            self._sizes[sizes] = self._compute(sizes)
        return self._sizes[sizes]

    def _compute(self, sizes: Shape) -> Blob:
        if len(sizes) > 1:
            return self.op("Concat", *map(self.size, sizes), axis=0)
        (size,) = sizes
        if isinstance(size, int) or size.name is None:
            return dims.interpret(size, _SizeOperators(self, self._sizes)).blob
        if size.name not in self._sources:
            raise IRError(f"the size {size} does not follow from the inputs")
        value, axis = self._sources[size.name]
        return self.op("Shape", value, axes=[axis])


def fixed_sizes(sizes: Sequence[Dim]) -> list[int] | None:
    """The sizes as plain numbers, unless one is free."""
    fixed = [size for size in sizes if isinstance(size, int)]
    return fixed if len(fixed) == len(sizes) else None


def may_be_empty(shape: Shape) -> bool:
    return not all(dims.always_at_most(1, size) for size in shape)


class _Size(NamedTuple):
    blob: Blob
    dim: Dim


class _SizeOperators:
    """A `dims.SizeAlgebra` on blobs, which computes each distinct size once."""

    def __init__(self, emitter: Emitter, computed: dict[Shape, Blob]) -> None:
        self._e = emitter
        self._computed = computed

    def constant(self, value: int) -> _Size:
        return _Size(self._e.size(value), value)

    def symbol(self, name: str) -> _Size:
        return _Size(self._e.size(dims.symbol(name)), dims.symbol(name))

    def add(self, left: _Size, right: _Size) -> _Size:
        return self._once(left.dim + right.dim, "Add", left.blob, right.blob)

    def multiply(self, left: _Size, right: _Size) -> _Size:
        return self._once(left.dim * right.dim, "Mul", left.blob, right.blob)

    def floor_divide(self, left: _Size, right: _Size) -> _Size:
        e, dim = self._e, left.dim // right.dim
        if dims.always_at_most(0, left.dim) and dims.always_at_most(0, right.dim):
            return self._once(dim, "Div", left.blob, right.blob)
        # Div truncates, which is one too high for a negative quotient that leaves a remainder.
        quotient = e.op("Div", left.blob, right.blob)
        remainder = e.op("Sub", left.blob, e.op("Mul", quotient, right.blob))
        too_high = e.op("LT", e.op("Mul", remainder, right.blob), e.size(0))
        return self._once(dim, "Sub", quotient, e.op("Cast", too_high, to=DATA_TYPES[DType.I64]))

    def maximum(self, left: _Size, right: _Size) -> _Size:
        is_less = self._e.op("LT", left.blob, right.blob)
        return self._once(
            dims.maximum(left.dim, right.dim), "Where", is_less, right.blob, left.blob
        )

    def _once(self, dim: Dim, kind: str, *inputs: Blob) -> _Size:
        if (dim,) not in self._computed:
            self._computed[dim,] = self._e.op(kind, *inputs)
        return _Size(self._computed[dim,], dim)
