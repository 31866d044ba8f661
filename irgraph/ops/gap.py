"""A stand-in for what cannot be compiled, in a graph that is read only for its weights."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Graph, Value
from irgraph.ir.op import Op
from irgraph.ir.types import DType, TensorType


@dataclass(frozen=True)
class Gap(Op, abstract=True):
    """Some function of `values`. It has no text form, and no target takes it."""

    values: tuple[Value, ...]
    type: TensorType
    symbols: tuple[str, ...]

    foldable = False

    @classmethod
    def of(
        cls, graph: Graph, values: Iterable[Value], dtype: DType, shape: Sequence[int | None]
    ) -> Gap:
        """An unknown first size is taken for the batch of the data, and any other is new."""
        values = tuple(values)
        batches = [value.shape[0] for value in values if value.rank and value.node]
        sizes: list[Dim | None] = list(shape)
        if sizes[:1] == [None]:
            sizes[0] = next((size for size in batches if not isinstance(size, int)), None)
        new = {axis: graph.fresh_symbol("gap") for axis, size in enumerate(sizes) if size is None}
        known = [dims.symbol(new[i]) if size is None else size for i, size in enumerate(sizes)]
        return cls(values, TensorType(dtype, known), tuple(new.values()))

    @property
    def defined_symbols(self) -> tuple[str, ...]:
        return self.symbols

    def infer(self) -> TensorType:
        return self.type
