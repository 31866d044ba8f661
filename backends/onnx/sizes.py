"""Computing free sizes at run time, each once, as int64 vectors of one element."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from irgraph.backends.onnx.schema import Wire
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Graph, Value

if TYPE_CHECKING:
    from irgraph.backends.onnx.writer import Writer


class SizeWriter:
    """The sizes of one graph. A loop leaves those that it does not bind to the graph around it.

    As a `SizeAlgebra` it stays symbolic, and notes a wire for each expression that it passes.
    """

    def __init__(self, w: Writer, graph: Graph, outer: SizeWriter | None) -> None:
        self._w = w
        self._outer = outer
        self._sources = {
            name: source
            for name, source in graph.symbol_sources().items()
            if outer is None or source[0].node is not None
        }
        self._shapes: dict[Value, Wire] = {}
        self._wires: dict[Dim | tuple[Dim, ...], Wire] = {}

    def vector(self, sizes: Sequence[Dim]) -> Wire:
        """The sizes side by side."""
        fixed = [size for size in sizes if isinstance(size, int)]
        if len(fixed) == len(sizes):
            return self._w.integers(fixed)
        if self._outer and not any(self._sources.keys() & dims.symbols(size) for size in sizes):
            return self._outer.vector(sizes)
        if len(sizes) == 1:
            return self._wire(dims.interpret(sizes[0], self))
        if tuple(sizes) not in self._wires:
            parts: list[Wire] = []
            for is_fixed, run in groupby(sizes, lambda size: isinstance(size, int)):
                group = list(run)
                parts += map(self.vector, [group] if is_fixed else zip(group))
            self._wires[tuple(sizes)] = self._w.node("Concat", *parts, axis=0)
        return self._wires[tuple(sizes)]

    def scalar(self, size: Dim) -> Wire:
        if isinstance(size, int):
            return self._w.integers(size)
        return self._w.node("Squeeze", self.vector([size]), self._w.integers([0]))

    def constant(self, value: int) -> Dim:
        return value

    def symbol(self, name: str) -> Dim:
        size = dims.symbol(name)
        if size in self._wires:
            return size
        if self._outer and name not in self._sources:
            self._wires[size] = self._outer.vector([size])
            return size
        value, axis = self._sources[name]
        if value not in self._shapes:
            self._shapes[value] = self._w.node("Shape", value)
        self._wires[size] = self._w.node("Gather", self._shapes[value], self._w.integers([axis]))
        return size

    def add(self, left: Dim, right: Dim) -> Dim:
        return self._note(left + right, "Add", left, right)

    def multiply(self, left: Dim, right: Dim) -> Dim:
        return self._note(left * right, "Mul", left, right)

    def maximum(self, left: Dim, right: Dim) -> Dim:
        return self._note(dims.maximum(left, right), "Max", left, right)

    def floor_divide(self, left: Dim, right: Dim) -> Dim:
        if not (dims.always_at_most(0, left) and dims.always_at_most(0, right)):
            # Div truncates, so make the division exact.
            remainder = self._note(left % right, "Mod", left, right)
            whole = self._note(left - remainder, "Sub", left, remainder)
            return self._note(left // right, "Div", whole, right)
        return self._note(left // right, "Div", left, right)

    def _note(self, result: Dim, operator: str, left: Dim, right: Dim) -> Dim:
        if not isinstance(result, int) and result not in self._wires:
            self._wires[result] = self._w.node(operator, self._wire(left), self._wire(right))
        return result

    def _wire(self, size: Dim) -> Wire:
        return self._w.integers([size]) if isinstance(size, int) else self._wires[size]
