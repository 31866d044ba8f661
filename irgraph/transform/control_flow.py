"""Making an If or a While of bodies that have been built, and finding the sizes that vary.

`Builder.cond` and `Builder.while_loop` are the usual way in. A frontend that cannot build a body
within one call uses these steps itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.ir import dims
from irgraph.ir.axes import conflict, merge_labels
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import TensorType
from irgraph.ops.regions import symbols_in

if TYPE_CHECKING:
    from irgraph.transform.builder import Builder, RegionBuilder


def local_symbols(*bodies: RegionBuilder) -> set[str]:
    """The sizes that the ops of these bodies define, which mean nothing outside."""
    return {name for body in bodies for node in body.graph for name in node.op.defined_symbols}


def join_branches(
    b: Builder,
    condition: Value,
    bodies: tuple[RegionBuilder, RegionBuilder],
    pairs: Sequence[tuple[Value, Value]],
) -> tuple[Value, ...]:
    """Emit the If that gives the first of each pair if the condition holds, and else the second."""
    differing = list(dict.fromkeys(pair for pair in pairs if pair[0] is not pair[1]))
    local = local_symbols(*bodies)
    opened: dict[tuple[Dim, Dim], str] = {}

    def joined(first: Dim, second: Dim) -> Dim:
        if first == second and not local & dims.symbols(first):
            return first
        if (first, second) not in opened:
            opened[first, second] = b.graph.fresh_symbol("chosen")
        return dims.symbol(opened[first, second])

    for first, second in differing:
        if (first.dtype, first.rank) != (second.dtype, second.rank):
            raise UnsupportedError(f"one branch gives {first.type}, and the other {second.type}")
    shapes = tuple(tuple(map(joined, first.shape, second.shape)) for first, second in differing)
    for side, body in enumerate(bodies):
        body.close(output=[pair[side] for pair in differing])
    then, otherwise = bodies
    captures = tuple(then.captures), tuple(otherwise.captures)
    op = ops.If(condition, *captures, then.graph, otherwise.graph, shapes, tuple(opened.values()))
    results = dict(zip(differing, b.emit_all(op) if differing else (), strict=True))
    for pair, result in results.items():
        _label(result, *pair)
    return tuple(results.get(pair, pair[0]) for pair in pairs)


class Loop:
    """A While in the making. Its body is built again until the types of its states hold still.

    It first takes every size to stay as it is. Sizes that turn out to change become symbols, and
    two of them share one as long as they start alike and change alike.
    """

    def __init__(self, b: Builder, initial: Sequence[Value]) -> None:
        self._b = b
        self._initial = tuple(initial)
        self._varying: set[Dim] = set()
        self._types = [value.type for value in initial]
        # What starts empty is there to grow, and most ops reject an axis that is always empty.
        if any(0 in type.shape for type in self._types):
            grown = self._new_size()
            self._types = [
                TensorType(type.dtype, (grown if n == 0 else n for n in type.shape), type.axes)
                for type in self._types
            ]

    @property
    def varying_symbols(self) -> set[str]:
        return symbols_in([tuple(self._varying)])

    def begin(self, body: RegionBuilder) -> list[Value]:
        """The states, as inputs of an empty body."""
        return [body.input(f"state{i}", type) for i, type in enumerate(self._types)]

    def settle(self, updated: Sequence[Value]) -> bool:
        """Whether the body that gave these states can stand. If not, `begin` another."""
        if len(updated) != len(self._types):
            raise UnsupportedError(f"{len(self._types)} loop variables become {len(updated)}")
        successors: dict[tuple[Dim, Dim], Dim] = {}

        def successor(before: Dim, after: Dim) -> Dim:
            if (before, after) not in successors:
                is_first = before in self._varying and before not in successors.values()
                stays = is_first or (before == after and before not in self._varying)
                successors[before, after] = before if stays else self._new_size()
            return successors[before, after]

        assumed, self._types = self._types, []
        for type, value in zip(assumed, updated, strict=True):
            if (type.dtype, type.rank) != (value.dtype, value.rank):
                raise UnsupportedError(f"a loop variable changes from {type} to {value.type}")
            shape = map(successor, type.shape, value.shape)
            self._types.append(TensorType(type.dtype, shape, type.axes))
        return self._types == assumed

    def close(
        self, running: Value, body: RegionBuilder, again: Value, updated: Sequence[Value]
    ) -> tuple[Value, ...]:
        """Emit the loop, and give its last states. `running` is its condition before any turn."""
        if not self._initial:
            return ()
        inner = self.varying_symbols & symbols_in(t.shape for t in self._types)
        last = {name: self._b.graph.fresh_symbol("last") for name in sorted(inner)}
        renamed = {name: dims.symbol(outer) for name, outer in last.items()}
        shapes = tuple(tuple(dims.substitute(n, renamed) for n in t.shape) for t in self._types)
        body.close(running=[again], next=updated)
        operands = running, self._initial, tuple(body.captures)
        results = self._b.emit_all(ops.While(*operands, body.graph, shapes, tuple(last.values())))
        for result, first, second in zip(results, self._initial, updated, strict=True):
            _label(result, first, second)
        return results

    def _new_size(self) -> Dim:
        size = dims.symbol(self._b.graph.fresh_symbol("current"))
        self._varying.add(size)
        return size


def _label(result: Value, first: Value, second: Value) -> None:
    if not conflict(first.type.axes, second.type.axes):
        result.type = result.type.with_axes(merge_labels(first.type.axes, second.type.axes))
