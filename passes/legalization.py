"""Replacing the ops that a target cannot write."""

from collections.abc import Sequence
from dataclasses import dataclass

from irgraph import Backend, Graph, Op, Pass, Rewriter, Value, ops, rewrite, rule
from irgraph.ir.axes import conflict
from irgraph.passes.constant_folding import fold_constants
from irgraph.passes.movement import MOVEMENT_RULES, transpose_to_reshape


@dataclass(frozen=True)
class Legalize(Pass):
    """Lower each op that the backend objects to, by its rules or the op's own decomposition.

    An op that neither can lower stays, so that the driver can name all such layers at once.
    """

    backend: Backend

    def run(self, graph: Graph) -> None:
        lowerings = [rule(function) for function in self.backend.lowerings()]
        lowered = False

        def lower(op: Op, b: Rewriter) -> Sequence[Value] | None:
            nonlocal lowered
            if self.backend.objection(op) is None:
                return None
            lowered = b.relabel = True
            attempts = (each(op, b) for each in lowerings if isinstance(op, each.roots))
            found = next(filter(None, attempts), None) or op.decompose(b)
            if found is None:
                return None
            values = [found] if isinstance(found, Value) else found
            return [_labelled_as(*pair, b) for pair in zip(b.node.results, values, strict=True)]

        rewrite(graph, [fold_constants, lower])
        if lowered:
            # Decompositions meet in needless reshapes, but merging two may undo a lowering.
            rewrite(graph, [fold_constants, *MOVEMENT_RULES, transpose_to_reshape])
            rewrite(graph, [lower])


def _labelled_as(old: Value, new: Value, b: Rewriter) -> Value:
    """The steps of a decomposition know less about the axes than the whole op did."""
    misled = old.rank == new.rank and conflict(old.type.axes, new.type.axes)
    return b.emit(ops.Relabel(new, old.type.axes)) if misled else new
