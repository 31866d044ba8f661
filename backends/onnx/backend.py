"""The ONNX target and its options."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from irgraph.backends.onnx import lowerings, transformers
from irgraph.backends.onnx.artifact import OnnxArtifact
from irgraph.backends.onnx.emitter import emit_model
from irgraph.backends.onnx.ops import TABLE
from irgraph.backends.onnx.ops.transformers import FIRST_OPSET
from irgraph.backends.onnx.precision import HalvePrecision
from irgraph.backends.onnx.schema import OPSETS, Model
from irgraph.backends.onnx.unsigned import UnsignWeights
from irgraph.errors import UsageError
from irgraph.ir.graph import Graph
from irgraph.ir.op import Op
from irgraph.passes import standard_pipeline
from irgraph.passes.quantization import PlaceQuantization, RestoreIntegerWeights, round_once
from irgraph.passes.speed import LESS_WORK, AlignChannels, FoldIntoProjections
from irgraph.pipelines import Pipeline
from irgraph.stages import Backend
from irgraph.transform.rewriting import Pass, RuleFunction

# From opset 19 on, ONNX Runtime's AveragePool is ten times slower outside its blocked layout.
_OLDEST_DEFAULT, _NEWEST_DEFAULT = 18, 21


@dataclass(frozen=True, kw_only=True)
class OnnxBackend(Backend):
    """Writes ONNX files that use only standard operators, but for an LSTM in int8."""

    table = TABLE
    # With "float16", float32 stays only at the boundary and where the range needs it.
    precisions = (*Backend.precisions, "float16", "int8")

    opset: int | None = None
    """By default 18, or 20 for a model with a Gelu, or 21 for one with 16-bit levels."""
    calibration: object = field(default=None, repr=False, compare=False)
    """For "int8": typical inputs, as an .npz file, arrays, or an iterable of batches."""
    max_error: float | None = None
    """For "int8": layers go back to float until no output has a larger error on those inputs."""
    keep_float: str | Sequence[str] = ()
    """For "int8": patterns for the names of the layers that stay in float."""
    reference_rounding: bool = False
    """Round as TFLite's reference kernels do, at the price of the runtime's integer kernels."""
    signed_weights: bool = False
    """Keep a source's int8 weights signed: faster, but wrong on x86 processors without VNNI."""

    def __post_init__(self) -> None:
        if self.opset is not None and not (type(self.opset) is int and self.opset in OPSETS):
            raise UsageError(f"the opset is one of {OPSETS[0]} to {OPSETS[-1]}, not {self.opset!r}")
        super().__post_init__()
        is_tuned = self.calibration is not None or self.max_error is not None or self.keep_float
        if is_tuned and self.precision != "int8":
            raise UsageError(
                "calibration, max_error and keep_float go only with the precision int8"
            )
        if self.reference_rounding and self.precision != "source":
            raise UsageError("reference_rounding goes only with the source's own precision")
        if self.signed_weights and self.precision != "source":
            raise UsageError("signed_weights goes only with the source's own precision")
        if self.precision == "int8" and self.opset == OPSETS[-1]:
            raise UsageError(f"ONNX Runtime has no int8 kernels for opset {self.opset}")

    def objection(self, op: Op) -> str | None:
        return TABLE.objection(op, self.opset or _NEWEST_DEFAULT)

    def lowerings(self) -> Iterable[RuleFunction]:
        fused = transformers.lowerings(self.opset or _NEWEST_DEFAULT)
        own = lowerings.exact_integer_reduction, lowerings.fourier_as_products
        return [TABLE.widen, *fused, *own]

    def pipeline(self) -> Sequence[Pass]:
        pipeline = Pipeline(standard_pipeline(self, extra=LESS_WORK if self.optimize else ()))
        if not self.reference_rounding:
            pipeline = pipeline.insert(round_once, before="merge-quantization")
        if self.optimize:
            pipeline = pipeline.insert(FoldIntoProjections(), before="fold-scale-bias")
            pipeline = pipeline.insert(AlignChannels(), after="assign-layout")
        if self.optimize and (self.opset or _NEWEST_DEFAULT) < FIRST_OPSET:
            pipeline = pipeline.insert(transformers.zero_after_projection, before="assign-layout")
        if self.precision == "int8":
            from irgraph.backends.onnx.int8.quantizing import with_quantization

            pipeline = with_quantization(pipeline, self)
        levels = [RestoreIntegerWeights(self), PlaceQuantization()]
        # The weights that "int8" makes are scaled so that they cannot saturate.
        if not (self.signed_weights or self.precision == "int8"):
            levels.append(UnsignWeights())
        halving = [HalvePrecision()] if self.precision == "float16" else []
        return [*pipeline.passes, *(() if self.precision == "float32" else levels), *halving]

    def emit(self, graph: Graph) -> OnnxArtifact:
        opset = self.opset or TABLE.oldest_version(graph, _OLDEST_DEFAULT, _NEWEST_DEFAULT)
        return OnnxArtifact(_with_defaults(emit_model(graph, opset), graph))


def _with_defaults(model: Model, graph: Graph) -> Model:
    """An input that has an initializer of its own name need not be fed."""
    wires = {wire.name: wire for wire, _ in model.body.inputs}
    defaults = {wires[name]: state.initial for name, state in graph.states.items()}
    return replace(model, constants={**model.constants, **defaults})
