"""The pass that quantises, and the search for the layers that must stay in float."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING

from irgraph import ops
from irgraph.activity import announce, tracked
from irgraph.backends.onnx.artifact import REPORT_KEY
from irgraph.backends.onnx.int8 import forms
from irgraph.backends.onnx.int8.choice import Choice, choose, rounded_values
from irgraph.backends.onnx.int8.conversion import Conversion
from irgraph.backends.onnx.int8.profiles import Calibration, Run, sizes_in
from irgraph.backends.onnx.int8.report import (
    LayerLoss,
    OutputLoss,
    QuantizationReport,
    decibels,
    measure,
)
from irgraph.backends.onnx.int8.samples import Spool, read_samples
from irgraph.backends.onnx.int8.timing import BLOCK
from irgraph.errors import UsageError
from irgraph.ir.graph import Graph, Node, Value
from irgraph.passes.dense import FormLayers
from irgraph.passes.movement import MOVEMENT_RULES
from irgraph.passes.speed import AlignChannels
from irgraph.pipelines import Pipeline
from irgraph.stages import Backend
from irgraph.transform.rewriting import Pass, Rewriter, rewrite

if TYPE_CHECKING:
    from irgraph.backends.onnx.backend import OnnxBackend

_MEASURED_SAMPLES = 256
_REPORTED_LAYERS = 20
_SPARING_TRIALS = 12


@dataclass(frozen=True, eq=False)
class Quantize(Pass):
    """Compute on 8-bit integers wherever that is faster, and measure the loss.

    The graph must have its channels first. The report goes into its metadata.
    """

    backend: Backend = field(repr=False)
    """Runs the graph, in float to calibrate and then quantised."""
    calibration: object = field(default=None, repr=False)
    max_error: float | None = None
    keep_float: Sequence[str] = ()
    _read: list[Spool] = field(default_factory=list, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.max_error is not None:
            if not (isinstance(self.max_error, int | float) and 0 < self.max_error < math.inf):
                raise UsageError(
                    f"max_error is a share above 0, such as 0.02, not {self.max_error}"
                )
            if self.calibration is None:
                raise UsageError("max_error needs calibration data, on which the error is measured")

    @property
    def samples(self) -> Spool | None:
        """The calibration data, once the pass has run. An iterator gives it only once."""
        return next(iter(self._read), None)

    def run(self, graph: Graph) -> None:
        if any(isinstance(node.op, ops.Quantize) for node in graph):
            raise UsageError("the model is quantised already, and stays so without a precision")
        if self.calibration is not None and not self._read:
            self._read.append(read_samples(self.calibration, graph))
        rewrite(graph, [_expose_dense, *FormLayers().rules(), *MOVEMENT_RULES])
        search = _Search(graph, set(graph) - _named(graph, self.keep_float), self)
        trial = search.attempt(()) if self.max_error is None else search.within(self.max_error)
        report = search.report(trial)
        _overwrite(graph, trial.conversion.result)
        graph.metadata[REPORT_KEY] = json.loads(json.dumps(asdict(report)))

    def load(self, graph: Graph) -> Run:
        """Take a graph through the rest of the target's pipeline, to its runtime."""
        pipeline = Pipeline(self.backend.pipeline())
        Pipeline(pipeline.passes[pipeline.index("legalize") :]).run(graph)
        return self.backend.emit(graph).run


def with_quantization(pipeline: Pipeline, backend: OnnxBackend) -> Pipeline:
    """It comes after all folding and the choice of layout, while the layers are still whole."""
    patterns = [backend.keep_float] if isinstance(backend.keep_float, str) else backend.keep_float
    stage = Quantize(backend, backend.calibration, backend.max_error, patterns)
    if backend.calibration is not None and "align-channels" in pipeline:
        pipeline = pipeline.without("align-channels")
        pipeline = pipeline.insert(AlignChannels(BLOCK), after="assign-layout")
    return pipeline.insert(stage, before="legalize")


def _expose_dense(op: ops.Einsum, b: Rewriter) -> Value | None:
    b.relabel = True
    is_layer = len(op.values) == 2 and ops.all_constant(op.values[1])
    return op.decompose(b) if is_layer else None


def _name(node: Node) -> str:
    origin = node.origin
    return origin.path if origin else node.result.name or repr(node)


def _named(graph: Graph, patterns: Sequence[str]) -> set[Node]:
    """A pattern may also name the activation or BatchNorm that a layer has taken in."""
    found: set[Node] = set()
    for pattern in patterns:
        matching = {node for node in graph if any(_matches(n, pattern) for n in _aliases(node))}
        if not matching:
            examples = dict.fromkeys(_name(node) for node in graph if node.op.multiply_adds() != 0)
            listed = ", ".join(list(examples)[:5]) or "none"
            raise UsageError(f"no layer matches {pattern!r}; layers with weights include: {listed}")
        found |= matching
    return found


def _aliases(node: Node) -> list[str]:
    nodes = [node, *filter(None, [forms.fused_activation(node)])]
    return [name for each in nodes for name in (_name(each), each.result.name) if name]


def _matches(name: str, pattern: str) -> bool:
    """The whole path, or any run of its parts."""
    return f"/{pattern}/" in f"/{name}/" or fnmatchcase(f"/{name}/", f"*/{pattern}/*")


@dataclass
class _Trial:
    kept: Sequence[Node]
    conversion: Conversion
    measure: Callable[[Graph], list[OutputLoss]]

    @cached_property
    def losses(self) -> list[OutputLoss]:
        return self.measure(self.conversion.result)

    def meets(self, bound: float) -> bool:
        return all(loss.error <= bound for loss in self.losses)

    def ranking(self) -> list[Node]:
        harm = self.conversion.harm
        return sorted(harm, key=harm.__getitem__, reverse=True)


class _Search:
    def __init__(self, graph: Graph, allowed: set[Node], options: Quantize) -> None:
        self._graph, self._options, self._samples = graph, options, options.samples
        self._sizes = sizes_in(graph, self._samples[0] if self._samples else None)
        self._fastest = self._choose(allowed)
        self._calibration: Calibration | None = None
        self._measured: list[int] = []
        if self._samples:
            values = rounded_values(self._fastest, graph)
            calibration = Calibration(graph, values, self._samples, options.load)
            self._calibration = calibration
            self._measured = self._samples.spread(None if options.max_error else _MEASURED_SAMPLES)
            # A mask of -inf, for example, has no range.
            wild = {value for value in set(values) if not calibration.profile(value).is_finite}
            if wild:
                touching = {n for n in graph if wild & {*n.op.operands, forms.final_result(n)}}
                self._fastest = self._without(touching)

    def attempt(self, kept: Sequence[Node]) -> _Trial:
        announce("Quantising")
        choice = self._without(kept) if kept else self._fastest
        is_bounded = self._options.max_error is not None
        conversion = Conversion(self._graph, choice, self._calibration, all_static=is_bounded)
        return _Trial(kept, conversion, self._measure)

    def within(self, bound: float) -> _Trial:
        """Return the worst layers to float, twice as many each time; then spare what can be."""
        failing, trial = 0, self.attempt(())
        while not trial.meets(bound) and (worst := trial.ranking()):
            failing = len(trial.kept)
            trial = self.attempt([*trial.kept, *worst[: max(failing, 1)]])
        while len(trial.kept) - failing > 1:
            fewer = self.attempt(trial.kept[: (failing + len(trial.kept)) // 2])
            if fewer.meets(bound):
                trial = fewer
            else:
                failing = len(fewer.kept)
        # The ranking is an estimate, so some of the layers before the last may be blameless.
        for node in list(reversed(trial.kept[:-1]))[:_SPARING_TRIALS]:
            fewer = self.attempt([other for other in trial.kept if other is not node])
            trial = fewer if fewer.meets(bound) else trial
        return trial

    def report(self, trial: _Trial) -> QuantizationReport:
        conversion = trial.conversion
        weighted = [node for node in self._graph.walk() if _has_weights(node, conversion)]
        modes = [conversion.modes.get(node, "float") for node in weighted]
        harm: dict[str, float] = {}
        for node, share in conversion.harm.items():
            harm[_name(node)] = harm.get(_name(node), 0) + share
        worst = sorted(harm, key=harm.__getitem__, reverse=True)[:_REPORTED_LAYERS]
        return QuantizationReport(
            samples=len(self._samples or ()),
            measured=len(self._measured),
            layers={mode: modes.count(mode) for mode in ("static", "dynamic", "weights", "float")},
            outputs=trial.losses if self._measured else (),
            harmful=[LayerLoss(name, decibels(harm[name])) for name in worst],
            kept_float=list(dict.fromkeys(map(_name, trial.kept))),
            max_error=self._options.max_error,
            float_bytes=_stored_bytes(self._graph),
            int8_bytes=_stored_bytes(conversion.result),
        )

    def _choose(self, allowed: Collection[Node]) -> Choice:
        return choose(self._graph, self._sizes, allowed, calibrated=self._samples is not None)

    def _without(self, nodes: Collection[Node]) -> Choice:
        return self._choose((self._fastest.static | self._fastest.alone) - set(nodes))

    def _measure(self, graph: Graph) -> list[OutputLoss]:
        assert self._samples is not None
        assert self._calibration is not None
        run, expected = self._options.load(graph.copy()), self._calibration.expected
        indices = tracked("Measuring the loss", self._measured, len(self._measured))
        pairs = ((run(self._samples[index]), expected[index]) for index in indices)
        return measure(graph.output_names, pairs)


def _has_weights(node: Node, conversion: Conversion) -> bool:
    is_layer = isinstance(node.op, ops.Convolution | ops.Dense | ops.Recurrent)
    return is_layer or conversion.modes.get(node) == "weights"


def _stored_bytes(graph: Graph) -> int:
    constants = (node.op.data for node in graph.walk() if isinstance(node.op, ops.Constant))
    distinct = {data.identity: data for data in constants}.values()
    return sum(
        data.size if isinstance(data.formula, ops.Dequantize) else data.nbytes for data in distinct
    )


def _overwrite(graph: Graph, source: Graph) -> None:
    """Give a graph the nodes of another that has the same inputs."""
    old = list(graph)
    values = dict(zip(source.inputs, graph.inputs, strict=True))
    for node in source:
        types = [value.type for value in node.results]
        new = graph.insert(node.op.map_operands(values.__getitem__), None, node.origin, types)
        for value, counterpart in zip(node.results, new.results, strict=True):
            counterpart.name = value.name
            values[value] = counterpart
    outputs = (values[value] for value in source.outputs)
    graph.set_outputs(dict(zip(graph.output_names, outputs, strict=True)))
    for node in reversed(old):
        graph.erase(node)
