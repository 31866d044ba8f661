"""What the ops with a body share: how it must fit the op, and which of its inputs it needs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING

from irgraph.ir import dims
from irgraph.ir.dims import Shape
from irgraph.ir.op import Op, free_sizes
from irgraph.ir.types import DType, TensorType
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Graph, Node, Value

FLAG = TensorType(DType.BOOL, ())


@record
class Nesting(Op, abstract=True):
    """An op with closed graphs in it, which see nothing of the outer graph but its free sizes."""

    foldable = False

    @property
    def passed_in(self) -> list[tuple[Value, Value]]:
        """Each input of a body, after the operand that it comes from."""
        raise NotImplementedError

    def _require_fit(
        self, types: Sequence[TensorType], values: Sequence[Value], expectation: str
    ) -> None:
        fits = len(types) == len(values) and all(
            type.with_axes("").agrees_with(value.type)
            for type, value in zip(types, values, strict=True)
        )
        self.require(fits, f"{expectation} {list(types)}, not {[v.type for v in values]}")

    def _declared_types(self, values: Sequence[Value], shapes: Sequence[Shape]) -> list[TensorType]:
        """The results of an op that states their shapes, and defines some of the sizes in them."""
        self.require(values and len(values) == len(shapes), "each result needs a shape")
        bare = {size.name for shape in shapes for size in shape if not isinstance(size, int)}
        for name in self.defined_symbols:
            is_sound = name in bare and name.startswith(dims.DATA_DEPENDENT)
            self.require(is_sound, f"the symbol {name} must start with $, and be a result's size")
        return [TensorType(value.dtype, shape) for value, shape in zip(values, shapes, strict=True)]


def symbols_in(shapes: Iterable[Shape]) -> set[str]:
    free = (size for shape in shapes for size in shape if not isinstance(size, int))
    return {name for size in free for name in dims.symbols(size)}


def symbols_used(node: Node) -> set[str]:
    """The free sizes in a node's attributes and results."""
    return symbols_in([tuple(free_sizes(node.op)), *(value.shape for value in node.results)])


def needed_inputs(
    body: Graph, wanted: Iterable[Value], updates: Mapping[Value, Value]
) -> list[bool]:
    """Which inputs the wanted values depend on, in this turn or through `updates` in any other."""
    # A data-dependent size is used by name, so the value that binds it is needed too.
    binders = {
        name: value
        for name, (value, _) in body.symbol_sources().items()
        if name.startswith(dims.DATA_DEPENDENT)
    }
    found: set[Value] = set()
    pending = list(wanted)
    while pending:
        value = pending.pop()
        if value in found:
            continue
        found.add(value)
        if value in updates:
            pending.append(updates[value])
        names = symbols_in([value.shape]) if binders else set()
        if node := value.node:
            pending += node.op.operands
            nested = (inner for region in node.op.regions for inner in region.walk())
            names = names.union(*map(symbols_used, [node, *nested] if binders else []))
        pending += (binders[name] for name in names & binders.keys())
    return [value in found for value in body.inputs]


def cut_down(body: Graph, takes: Sequence[bool], gives: Sequence[bool]) -> None:
    """Keep only these inputs and outputs. The nodes that read the others are left dead."""
    body.set_outputs(dict(compress(zip(body.output_names, body.outputs, strict=True), gives)))
    body.inputs = list(compress(body.inputs, takes))


def positions(flags: Sequence[bool]) -> list[int]:
    return list(compress(range(len(flags)), flags))
