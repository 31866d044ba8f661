"""Tensors, operators and subgraphs, in which every index has been resolved."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.common.traversal import reachable
from irgraph.ir.graph import Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, DType
from irgraph.transform.builder import Builder

_TAKING_HANDLES = (
    *("ASSIGN_VARIABLE", "READ_VARIABLE"),
    *("HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_SIZE"),
)


class Grid(NamedTuple):
    """Integers that stand for (level - zero_point) * scale. With an axis, both are vectors."""

    scale: Array
    zero_point: Array
    axis: int | None
    block: int = 0
    """If not 0, the vectors have an entry for each run of so many elements."""

    def dequantize(self, b: Builder, levels: Value) -> Value:
        runs = b.reshape(levels, (-1, self.block)) if self.block else levels
        real = b.emit(ops.Dequantize(runs, *self.constants(b, levels.dtype), self.axis))
        return b.reshape(real, levels.shape) if self.block else real

    def quantize(self, b: Builder, x: Value, dtype: DType) -> Value:
        return b.emit(ops.Quantize(x, *self.constants(b, dtype), self.axis))

    def constants(self, b: Builder, dtype: DType) -> tuple[Value, Value]:
        return b.constant(self.scale, DType.F32), b.constant(self.zero_point, dtype)


@dataclass(frozen=True, eq=False)
class TensorInfo:
    """What a subgraph declares about a tensor. Its name is unique there."""

    name: str
    type: DType | str
    """A `str` for what the IR lacks, such as "complex64" or "resource"."""
    shape: tuple[int, ...]
    declared: tuple[int | None, ...]
    """The shape, with None for each size that the model leaves free."""
    grid: Grid | None
    data: Tensor | None
    """A complex constant has its two parts on an extra last axis."""
    is_variable: bool

    @property
    def dtype(self) -> DType:
        if isinstance(self.type, str):
            raise UnsupportedError(f"the tensor {self.name} has the unsupported type {self.type}")
        return self.type

    @property
    def is_weight(self) -> bool:
        is_real = self.grid is not None or (isinstance(self.type, DType) and self.type.is_float)
        return self.data is not None and is_real and bool(self.shape)

    def __str__(self) -> str:
        return f"{self.type}[{','.join('?' if n is None else str(n) for n in self.declared)}]"


@dataclass(frozen=True, eq=False)
class Operator:
    """One step of a subgraph."""

    type: str
    """A builtin's name in the schema, such as "CONV_2D", or a custom op's own."""
    inputs: tuple[TensorInfo | None, ...]
    outputs: tuple[TensorInfo, ...]
    intermediates: tuple[TensorInfo, ...]
    """They only give the grids of what an integer LSTM computes on its way."""
    options: SimpleNamespace
    has_unknown_options: bool
    custom_options: bytes
    subgraphs: tuple[int, ...]
    """Those that it runs, in the order of its options."""

    @property
    def name(self) -> str:
        """Operators have none, so each goes by its first output, or else by its first input."""
        return next((each.name for each in (*self.outputs, *self.inputs) if each), self.type)

    @property
    def written(self) -> list[TensorInfo]:
        """Its outputs, then the inputs in which it keeps its state."""
        return [*self.outputs, *(each for each in self.inputs if each and each.is_variable)]

    @property
    def variable(self) -> str:
        """The name of the variable or the hash table whose handle it gives."""
        if self.type == "HASHTABLE":
            return f"hash table {self.options.table_id}"
        return "/".join(filter(None, [self.options.container, self.options.shared_name]))

    def __str__(self) -> str:
        return f"{self.name} ({self.type})"


class Subgraph(NamedTuple):
    tensors: Sequence[TensorInfo]
    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]
    operators: Sequence[Operator]
    """In the order in which they run."""

    def variable_uses(self) -> dict[Operator, str | None]:
        """The variable or table that each operator uses; None if its handle is passed in."""
        names: dict[TensorInfo | None, str] = {}
        uses = {}
        for operator in self.operators:
            if operator.type in ("HASHTABLE", "VAR_HANDLE"):
                names |= dict.fromkeys(operator.outputs, operator.variable)
            elif operator.type in _TAKING_HANDLES and operator.inputs:
                uses[operator] = names.get(operator.inputs[0])
        return uses


class Signature(NamedTuple):
    subgraph: int
    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]


class Model(NamedTuple):
    name: str
    written_by: str
    subgraphs: Sequence[Subgraph]
    signatures: Mapping[str, Signature]
    metadata: Mapping[str, Any]

    def runs(self, operator: Operator, *types: str) -> bool:
        """Whether an operator's subgraphs, or theirs, hold an operator of one of these types."""

        def called(index: int) -> Iterator[int]:
            return (inner for each in self.subgraphs[index].operators for inner in each.subgraphs)

        within = (self.subgraphs[index] for index in reachable(operator.subgraphs, called))
        return any(each.type in types for subgraph in within for each in subgraph.operators)
