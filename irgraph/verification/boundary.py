"""The axis orders in which an artifact takes and gives what its source does."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from irgraph.ir.axes import Permutation, channels_last, invert, permutation_between
from irgraph.ir.graph import Graph, Value
from irgraph.ir.types import Array
from irgraph.pipelines import Pipeline

REORDERING_PASS = "channels-first-io"


@dataclass(frozen=True)
class Boundary:
    """The transposes from the source's inputs and outputs to the artifact's, by position."""

    inputs: dict[int, Permutation]
    outputs: dict[int, Permutation]

    @classmethod
    def of(cls, lifted: Graph, pipeline: Pipeline) -> Boundary:
        """Only the one pass that is meant to reorder them counts; any other change is a fault."""
        if REORDERING_PASS not in pipeline:
            return cls({}, {})
        *earlier, reorder = pipeline.until(REORDERING_PASS).passes
        before = lifted.copy()
        Pipeline(earlier).run(before)
        reorder.run(after := before.copy())
        return cls(_changes(before.inputs, after.inputs), _changes(before.outputs, after.outputs))

    def target_inputs(self, arrays: Sequence[Array]) -> list[Array]:
        return _transposed(arrays, self.inputs, backwards=False)

    def source_inputs(self, arrays: Sequence[Array]) -> list[Array]:
        return _transposed(arrays, self.inputs, backwards=True)

    def source_outputs(self, arrays: Sequence[Array]) -> list[Array]:
        return _transposed(arrays, self.outputs, backwards=True)


def _changes(before: Iterable[Value], after: Iterable[Value]) -> dict[int, Permutation]:
    return {
        index: permutation_between(channels_last(old.rank), new.type.axes)
        for index, (old, new) in enumerate(zip(before, after, strict=True))
        if old.type.axes != new.type.axes
    }


def _transposed(
    arrays: Sequence[Array], perms: dict[int, Permutation], *, backwards: bool
) -> list[Array]:
    result = list(arrays)
    for index, perm in perms.items():
        if result[index].ndim == len(perm):
            result[index] = result[index].transpose(invert(perm) if backwards else perm).copy()
    return result
