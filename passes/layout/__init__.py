"""Layout: one global choice of the axis order of every value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from irgraph import Builder, Graph, Op, Pass, Rewriter, UsageError, Value, ops, rewrite
from irgraph.ir.axes import (
    Permutation,
    channels_first,
    channels_last,
    invert,
    permutation_between,
    spatial_labels,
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
        rewrite(graph, [self._convert, merge_transposes])
        chosen = {node: perm for g in _graphs(graph) for node, perm in choose_permutations(g)}

        def permute_chosen(op: Op, b: Rewriter) -> Value | None:
            if (perm := chosen.get(b.node)) is None:
                return None
            permuted = op.permuted(perm, lambda value: _moved(b, value, perm))
            return None if permuted is None else _emit_and_restore(b, permuted, perm)

        rewrite(graph, [permute_chosen, merge_transposes])
        rewrite(graph, [absorb_transpose_into_dense, *MOVEMENT_RULES, transpose_to_reshape])
        MergeDuplicates().run(graph)

    def _convert(self, op: ops.Spatial, b: Rewriter) -> Value | None:
        """Bring one op into the target's order, between transposes."""
        first = self.order == "channels_first"
        layout = channels_first(op.x.rank) if first else channels_last(op.x.rank)
        perm = permutation_between(op.layout, layout)
        converted = replace(op, x=b.transpose(op.x, perm), layout=layout)
        if isinstance(converted, ops.Convolution):
            outer, inner = "IO" if isinstance(op, ops.ConvTranspose) else "OI"
            spatial = spatial_labels(op.x.rank - 2)
            order = outer + (inner + spatial if first else spatial + inner)
            weight = b.reorder(converted.weight, converted.weight_layout, order)
            converted = replace(converted, weight=weight, weight_layout=order)
        return None if converted == op else _emit_and_restore(b, converted, perm)


def _graphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    yield from (region for node in graph.walk() for region in node.op.regions)


def _moved(b: Builder, value: Value, perm: Permutation) -> Value:
    if value.rank == 0:
        return value
    aligned = b.reshape(value, (1,) * (len(perm) - value.rank) + value.shape)
    return b.transpose(aligned, perm)


def _emit_and_restore(b: Rewriter, op: Op, perm: Permutation) -> Value:
    """Emit the op in its new order, and transpose back for the readers that expect the old."""
    b.relabel = True
    result = b.emit(op)
    result.name = b.result.name
    if result.type.agrees_with(expected := b.result.type.permuted(perm)):
        result.type = expected
    return b.transpose(result, invert(perm))
