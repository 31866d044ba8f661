"""The ONNX target and its options."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from irgraph.backends.onnx import lowerings
from irgraph.backends.onnx.artifact import OnnxArtifact
from irgraph.backends.onnx.precision import HalvePrecision
from irgraph.backends.onnx.schema import OPSETS
from irgraph.backends.onnx.spellings import SPELLINGS
from irgraph.backends.onnx.writer import spell_model
from irgraph.errors import UsageError
from irgraph.ir.graph import Graph
from irgraph.ir.op import Op
from irgraph.ir.rewriting import Pass, RuleFunction
from irgraph.stages import Backend

Precision: TypeAlias = Literal["source", "float16"]


@dataclass(frozen=True, kw_only=True)
class OnnxBackend(Backend):
    """Writes ONNX files that use only standard operators."""

    opset: int = 20
    """The default is the first opset with Gelu. ONNX Runtime has loaded it since version 1.17."""
    precision: Precision = "source"
    """With "float16", float32 stays only at the boundary and where the range needs it."""

    def __post_init__(self) -> None:
        if not isinstance(self.opset, int) or self.opset not in OPSETS:
            raise UsageError(f"the opset is one of {OPSETS[0]} to {OPSETS[-1]}, not {self.opset!r}")
        if self.precision not in get_args(Precision):
            raise UsageError(f"the precision is source or float16, not {self.precision!r}")

    def objection(self, op: Op) -> str | None:
        spelling = SPELLINGS.get(type(op))
        if spelling is None:
            return f"ONNX has no operator for {op.mnemonic}"
        return spelling.objection(op, self.opset)

    def lowerings(self) -> Iterable[RuleFunction]:
        return [lowerings.widen, lowerings.fourier_as_products]

    def pipeline(self) -> Sequence[Pass]:
        passes = list(super().pipeline())
        return [*passes, HalvePrecision()] if self.precision == "float16" else passes

    def emit(self, graph: Graph) -> OnnxArtifact:
        return OnnxArtifact(spell_model(graph, self.opset))
