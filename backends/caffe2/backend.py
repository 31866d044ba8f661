"""The steps from a legal graph to Caffe2's nets."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from irgraph.backends.caffe2 import nnpack
from irgraph.backends.caffe2 import ops as spellings
from irgraph.backends.caffe2.artifact import Caffe2Artifact
from irgraph.backends.caffe2.assembly import assemble
from irgraph.backends.caffe2.ideep.fusion import fuse
from irgraph.backends.caffe2.ideep.placement import offload
from irgraph.backends.caffe2.lowerings import LOWERINGS
from irgraph.backends.caffe2.memory import share_memory
from irgraph.backends.caffe2.speedups import TuneForCaffe2
from irgraph.backends.caffe2.writer import write_nets
from irgraph.errors import UsageError
from irgraph.ir.graph import Graph
from irgraph.ir.op import Op
from irgraph.passes import standard_pipeline
from irgraph.passes.speed import LESS_WORK
from irgraph.stages import Backend
from irgraph.transform.rewriting import Pass, RuleFunction


@dataclass(frozen=True, kw_only=True)
class Caffe2Backend(Backend):
    """Caffe2, on a CPU."""

    engine: str = "default"
    """With "ideep", the net is faster but loads only on the builds that have that engine."""

    def __post_init__(self) -> None:
        if self.engine not in ("default", "ideep"):
            raise UsageError(f"the engine is default or ideep, not {self.engine!r}")

    def pipeline(self) -> Sequence[Pass]:
        if not self.optimize:
            return standard_pipeline(self)
        return [*standard_pipeline(self, extra=LESS_WORK), TuneForCaffe2(self.engine == "ideep")]

    def objection(self, op: Op) -> str | None:
        return spellings.objection(op)

    def lowerings(self) -> Iterable[RuleFunction]:
        return LOWERINGS

    def emit(self, graph: Graph) -> Caffe2Artifact:
        net = assemble(graph)
        uses_ideep = self.engine == "ideep"
        if uses_ideep:
            offload(net)
        if self.optimize:
            fuse(net)
            nnpack.add_hints(net)
            share_memory(net)
        return Caffe2Artifact(*write_nets(net), needs_ideep=uses_ideep)
