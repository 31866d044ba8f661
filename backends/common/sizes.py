"""Computing free sizes at run time, as int64 vectors: each once, and outside every loop it can."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby
from typing import Generic, Literal, TypeAlias, TypeVar

from irgraph.errors import IRError
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Graph, Value

T = TypeVar("T")
Arithmetic: TypeAlias = Literal["Add", "Sub", "Mul", "Div", "Mod", "Max"]
"""Div truncates, and Mod has the sign of its divisor."""


def fixed_sizes(sizes: Sequence[Dim]) -> list[int] | None:
    """The sizes as plain numbers, unless one is free."""
    fixed = [size for size in sizes if isinstance(size, int)]
    return fixed if len(fixed) == len(sizes) else None


def may_be_empty(*sizes: Dim) -> bool:
    """Whether one of the sizes can be 0 at run time, as any free size can."""
    return not all(dims.always_at_most(1, size, empty=True) for size in sizes)


class RunTimeSizes(ABC, Generic[T]):
    """The sizes of one graph, as the target's tensors of class T.

    As a `SizeAlgebra` it stays symbolic, and notes a tensor for each expression that it passes.
    """

    def __init__(self, graph: Graph, outer: RunTimeSizes[T] | None) -> None:
        self._outer = outer
        inherited: set[str] = outer._known if outer else set()
        self._sources = {k: v for k, v in graph.symbol_sources().items() if k not in inherited}
        self._known: set[str] = {*inherited, *self._sources}
        self._tensors: dict[Dim | tuple[Dim, ...], T] = {}

    @abstractmethod
    def _literal(self, numbers: Sequence[int]) -> T: ...

    @abstractmethod
    def _extent(self, value: Value, axis: int) -> T: ...

    @abstractmethod
    def _joined(self, parts: Sequence[T]) -> T: ...

    @abstractmethod
    def _apply(self, operator: Arithmetic, left: T, right: T) -> T: ...

    def vector(self, sizes: Sequence[Dim]) -> T:
        """The sizes side by side."""
        if (fixed := fixed_sizes(sizes)) is not None:
            return self._literal(fixed)
        if self._outer and all(map(self._can_hoist, sizes)):
            return self._outer.vector(sizes)
        if len(sizes) == 1:
            return self._tensor(dims.interpret(sizes[0], self))
        if tuple(sizes) not in self._tensors:
            parts: list[T] = []
            for is_fixed, run in groupby(sizes, lambda size: isinstance(size, int)):
                group = list(run)
                parts += map(self.vector, [group] if is_fixed else zip(group))
            self._tensors[tuple(sizes)] = self._joined(parts)
        return self._tensors[tuple(sizes)]

    def _can_hoist(self, size: Dim) -> bool:
        # A branch may be there to avoid a division by a size that is 0.
        return not (self._sources.keys() & dims.symbols(size) or dims.has_free_divisor(size))

    def constant(self, value: int) -> Dim:
        return value

    def symbol(self, name: str) -> Dim:
        size = dims.symbol(name)
        if size in self._tensors:
            return size
        if name in self._sources:
            self._tensors[size] = self._extent(*self._sources[name])
        elif self._outer:
            self._tensors[size] = self._outer.vector([size])
        else:
            raise IRError(f"the size {name} does not follow from the inputs")
        return size

    def add(self, left: Dim, right: Dim) -> Dim:
        return self._note(left + right, "Add", left, right)

    def multiply(self, left: Dim, right: Dim) -> Dim:
        return self._note(left * right, "Mul", left, right)

    def maximum(self, left: Dim, right: Dim) -> Dim:
        return self._note(dims.maximum(left, right, empty=True), "Max", left, right)

    def floor_divide(self, left: Dim, right: Dim) -> Dim:
        if dims.always_at_most(0, left) and dims.always_at_most(0, right):
            return self._note(left // right, "Div", left, right)
        remainder = self._note(left % right, "Mod", left, right)
        whole = self._note(left - remainder, "Sub", left, remainder)
        return self._note(left // right, "Div", whole, right)

    def _note(self, result: Dim, operator: Arithmetic, left: Dim, right: Dim) -> Dim:
        if not isinstance(result, int) and result not in self._tensors:
            self._tensors[result] = self._apply(operator, self._tensor(left), self._tensor(right))
        return result

    def _tensor(self, size: Dim) -> T:
        return self._literal([size]) if isinstance(size, int) else self._tensors[size]
