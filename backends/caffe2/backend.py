"""The steps from a legal graph to Caffe2's nets."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from irgraph.backends.caffe2 import depthwise, nnpack
from irgraph.backends.caffe2.artifact import Caffe2Artifact
from irgraph.backends.caffe2.assembly import assemble
from irgraph.backends.caffe2.ideep.fusion import fuse
from irgraph.backends.caffe2.ideep.placement import offload
from irgraph.backends.caffe2.ideep.probes import probes
from irgraph.backends.caffe2.lowerings import LOWERINGS
from irgraph.backends.caffe2.memory import share_memory
from irgraph.backends.caffe2.ops import TABLE
from irgraph.backends.caffe2.speedups import TuneForCaffe2
from irgraph.backends.caffe2.writer import write_nets
from irgraph.errors import UnsupportedError, UsageError
from irgraph.ir.graph import Graph
from irgraph.ir.op import Op
from irgraph.passes import standard_pipeline
from irgraph.passes.speed import LESS_WORK
from irgraph.stages import Backend
from irgraph.transform.rewriting import Pass, RuleFunction


@dataclass(frozen=True, kw_only=True)
class Caffe2Backend(Backend):
    """Caffe2, on a CPU."""

    table = TABLE

    engine: str = "default"
    """Who convolves: "plain" Caffe2, "nnpack" where it is faster, or "ideep", which is the fastest
    but only in some builds. The default is "nnpack", or "plain" without optimisation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.engine not in ("default", "plain", "nnpack", "ideep"):
            raise UsageError(f"the engine is plain, nnpack, default or ideep, not {self.engine!r}")

    def pipeline(self) -> Sequence[Pass]:
        if not self.optimize:
            return standard_pipeline(self)
        return [*standard_pipeline(self, extra=LESS_WORK), TuneForCaffe2(self.engine == "ideep")]

    def objection(self, op: Op) -> str | None:
        return TABLE.objection(op)

    def lowerings(self) -> Iterable[RuleFunction]:
        return LOWERINGS

    def emit(self, graph: Graph) -> Caffe2Artifact:
        # An input of which only the shape is read meets no op that could object.
        if x := next((x for x in graph.inputs if x.dtype not in TABLE.stored), None):
            raise UnsupportedError(
                f"Caffe2 cannot take the {x.dtype.value} input {x.name}; choose another target"
            )
        net = assemble(graph)
        uses_ideep = self.engine == "ideep"
        if uses_ideep:
            offload(net)
        if self.optimize:
            fuse(net)
        if self.optimize and self.engine in ("default", "nnpack"):
            depthwise.as_products(net)
        if self.engine == "nnpack" or (self.optimize and self.engine == "default"):
            nnpack.add_hints(net)
        if self.optimize:
            share_memory(net)
        return Caffe2Artifact(*write_nets(net, probes(net)), needs_ideep=uses_ideep)
