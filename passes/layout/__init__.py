"""Layout: one global choice of the axis order of every value."""

from dataclasses import dataclass, replace
from typing import Literal

from irgraph import Builder, Graph, Node, Op, Pass, UsageError, Value, ops, rewrite
from irgraph.ir.axes import (
    Permutation,
    channels_first,
    channels_last,
    invert,
    permutation_between,
    permute,
)
from irgraph.passes.common_subexpressions import MergeDuplicates
from irgraph.passes.layout.choice import choose_permutations
from irgraph.passes.layout.flatten import absorb_transpose_into_dense
from irgraph.passes.movement import MOVEMENT_RULES, merge_transposes, transpose_to_reshape


@dataclass(frozen=True)
class AssignLayout(Pass):
    """Put convolutions and their kin in one order, and move as little data as possible for it.

    Channels first, a kernel becomes OIHW (IOHW if transposed); channels last, OHWI (IHWO).
    """

    order: Literal["channels_first", "channels_last"] = "channels_first"

    def __post_init__(self) -> None:
        if self.order not in ("channels_first", "channels_last"):
            raise UsageError(f"order is channels_first or channels_last, not {self.order!r}")

    def run(self, graph: Graph) -> None:
        rewrite(graph, [merge_transposes])
        for each in [graph, *(region for node in graph.walk() for region in node.op.regions)]:
            spatial = {
                node: permutation_between(node.op.layout, self._layout(node.op))
                for node in each
                if isinstance(node.op, ops.Spatial)
            }
            self._rebuild(each, spatial | dict(choose_permutations(each, spatial)))
        rewrite(graph, [absorb_transpose_into_dense, *MOVEMENT_RULES, transpose_to_reshape])
        MergeDuplicates().run(graph)

    def _layout(self, op: ops.Spatial) -> str:
        return (channels_first if self.order == "channels_first" else channels_last)(op.x.rank)

    def _rebuild(self, graph: Graph, plan: dict[Node, Permutation]) -> None:
        """Emit each planned node in its new order. Only an edge that is cut gets a transpose."""
        b = _Mover(graph)
        replaced = []
        for node in [node for node in graph if node in plan]:
            b.anchor, b.origin = node, node.origin
            old, perm = node.result, plan[node]
            op = self._permuted(node.op, perm, b)
            if op is None or op == node.op:
                continue
            new = b.emit(b.with_stand_ins(op))
            new.name = old.name
            if new.type.agrees_with(expected := old.type.permuted(perm)):
                new.type = expected
            b.stand_ins[old] = new, invert(perm)
            replaced.append(node)
        for node in reversed(replaced):
            if node.result.user_count:
                b.anchor, b.origin = node, node.origin
                graph.replace(node.result, b.transpose(*b.stand_ins[node.result]))
            graph.erase(node)

    def _permuted(self, op: Op, perm: Permutation, b: "_Mover") -> Op | None:
        if not isinstance(op, ops.Spatial):
            return op.permuted(perm, lambda value: b.moved(value, perm))
        x = b.moved(op.x, perm)
        if not isinstance(op, ops.Convolution):
            return replace(op, x=x, layout=self._layout(op))
        outer, inner = "IO" if isinstance(op, ops.ConvTranspose) else "OI"
        order = self._layout(op).replace("N", outer).replace("C", inner)
        weight = b.moved(op.weight, permutation_between(op.weight_layout, order))
        return replace(op, x=x, weight=weight, layout=self._layout(op), weight_layout=order)


class _Mover(Builder):
    """Gives values in other orders, starting from whatever order they are now computed in."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, relabel=True)
        self.stand_ins: dict[Value, tuple[Value, Permutation]] = {}
        """For an old value, a new one and the transpose that would give the old."""

    def moved(self, value: Value, perm: Permutation) -> Value:
        if value.rank == 0:
            return value
        if value.rank < len(perm):
            shape = (1,) * (len(perm) - value.rank) + value.shape
            return self.transpose(self.reshape(self._restored(value), shape), perm)
        if transpose := value.producer(ops.Transpose):
            value, perm = transpose.x, permute(transpose.perm, perm)
        if value in self.stand_ins:
            value, back = self.stand_ins[value]
            perm = permute(back, perm)
        return self.transpose(value, perm)

    def with_stand_ins(self, op: Op) -> Op:
        """The op, no longer reading old values through operands that were not moved."""
        untouched = self.stand_ins.keys().isdisjoint(op.operands)
        return op if untouched else op.map_operands(self._restored)

    def _restored(self, value: Value) -> Value:
        return self.transpose(*self.stand_ins[value]) if value in self.stand_ins else value
