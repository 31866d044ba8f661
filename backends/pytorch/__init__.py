"""The PyTorch target: readable source code and a safetensors file."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from irgraph.backends.pytorch.artifact import PyTorchArtifact
from irgraph.backends.pytorch.emitter import Emitter
from irgraph.backends.pytorch.lowerings import LOWERINGS
from irgraph.backends.pytorch.ops import TABLE
from irgraph.backends.pytorch.source import write_source
from irgraph.backends.pytorch.training import warn_of_losses
from irgraph.backends.pytorch.unfolding import UnfoldWeights
from irgraph.ir.graph import Graph
from irgraph.ir.op import Op
from irgraph.stages import Backend
from irgraph.transform.rewriting import Pass, RuleFunction

__all__ = ["PyTorchBackend"]


@dataclass(frozen=True, kw_only=True)
class PyTorchBackend(Backend):
    """Writes `model.py` and `weights.safetensors`."""

    table = TABLE

    fold: bool = False
    """Give the inference form: BatchNorm folded into the weights, and no Dropout."""
    blocks: bool = False
    """Write a repeated block as one class. Its layers get other `state_dict` keys."""

    def objection(self, op: Op) -> str | None:
        return TABLE.objection(op)

    def lowerings(self) -> Iterable[RuleFunction]:
        return LOWERINGS

    def pipeline(self) -> Sequence[Pass]:
        from irgraph.passes import standard_pipeline

        passes = standard_pipeline(self, automatic_same=False, trainable=not self.fold)
        return passes if self.fold else [*passes, UnfoldWeights()]

    def emit(self, graph: Graph) -> PyTorchArtifact:
        if not self.fold:
            warn_of_losses(graph)
        if self.blocks:
            from irgraph.backends.pytorch.blocks import with_blocks

            graph = with_blocks(graph)
        program = Emitter(graph).program
        code = write_source(graph, program, merge=self.blocks)
        initial = [state.initial for state in graph.states.values()]
        return PyTorchArtifact(code, program.tree.tensors, graph.metadata, initial)
