"""The steps from a legal graph to Caffe2's nets."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from irgraph.backends.caffe2 import spellings
from irgraph.backends.caffe2.artifact import Caffe2Artifact
from irgraph.backends.caffe2.assembly import assemble
from irgraph.backends.caffe2.lowerings import LOWERINGS
from irgraph.backends.caffe2.memory import share_memory
from irgraph.backends.caffe2.writer import write_nets
from irgraph.ir.graph import Graph
from irgraph.ir.op import Op
from irgraph.ir.rewriting import RuleFunction
from irgraph.stages import Backend


@dataclass(frozen=True, kw_only=True)
class Caffe2Backend(Backend):
    """Caffe2, on a CPU."""

    def objection(self, op: Op) -> str | None:
        return spellings.objection(op)

    def lowerings(self) -> Iterable[RuleFunction]:
        return LOWERINGS

    def emit(self, graph: Graph) -> Caffe2Artifact:
        net = assemble(graph)
        if self.optimize:
            share_memory(net)
        return Caffe2Artifact(*write_nets(net), needs_ideep=False)
