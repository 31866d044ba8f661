"""Compiling: a frontend, a pipeline of passes and a backend, in turn."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from irgraph.errors import (
    IRError,
    IRGraphError,
    PassError,
    Refusal,
    UnsupportedError,
    UsageError,
    shown,
    warn,
)
from irgraph.ir.evaluation import Feed, bind_inputs
from irgraph.ir.graph import Graph
from irgraph.ir.types import Array
from irgraph.ir.verifier import check_graph
from irgraph.loading import Source
from irgraph.options import LoadKeywords
from irgraph.output import protecting
from irgraph.pipelines import Pipeline, run_pass
from irgraph.plugins import Plugin, load_plugins
from irgraph.registry import BACKENDS
from irgraph.stages import Artifact, Backend
from irgraph.transform.rewriting import Pass

if TYPE_CHECKING:
    from irgraph.verification import Report

IOLayout: TypeAlias = Literal["source", "channels_first"]
PassList: TypeAlias = str | Iterable[Pass | str]


@dataclass(frozen=True)
class Plan:
    """How a lifted graph becomes an artifact."""

    target: str
    backend: Backend
    pipeline: Pipeline

    @classmethod
    def make(
        cls,
        target: str,
        io_layout: str = "source",
        passes: PassList | None = None,
        **options: Any,
    ) -> Plan:
        """`options` are the backend's; those that are None take their defaults."""
        if io_layout not in get_args(IOLayout):
            raise UsageError(f"io_layout is source or channels_first, not {shown(io_layout)}")
        backend = _backend(target, options)
        pipeline = Pipeline(backend.pipeline())
        if passes is not None:
            pipeline = pipeline.edited(passes)
        if io_layout == "channels_first" and "channels-first-io" not in pipeline:
            pipeline = Pipeline(["channels-first-io", *pipeline.passes])
        return cls(target, backend, pipeline)

    def lower(self, lifted: Graph) -> Graph:
        """A copy of the graph, after the pipeline."""
        return self.lower_fresh(lifted.copy)

    def lower_fresh(self, lift: Callable[[], Graph]) -> Graph:
        """The graph that `lift` gives, after the pipeline."""
        graph = lift()
        self.pipeline.run(graph)
        try:
            check_graph(graph)
        except IRError as error:
            # Built-in passes are not checked one by one, for speed. Find the one to blame.
            again = lift()
            for each in self.pipeline.passes:
                run_pass(each, again, check=True)
            raise PassError(f"the pipeline broke the graph: {error}") from error
        return graph

    def refusals(self, graph: Graph) -> list[Refusal]:
        return [
            Refusal(str(node.origin or node), objection)
            for node in graph.walk()
            if (objection := self.backend.objection(node.op))
        ]


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A compiled model. It also has its artifact's attributes, such as `model` for ONNX."""

    graph: Graph
    """The IR that the artifact was written from."""
    artifact: Artifact
    _plan: Plan
    _source: Source
    _lift: Callable[[], Graph]

    @property
    def target(self) -> str:
        return self._plan.target

    @property
    def pipeline(self) -> Pipeline:
        return self._plan.pipeline

    @property
    def initial_state(self) -> dict[str, Array]:
        """By input name, what the model's states hold before its first call."""
        return {name: state.initial.load().copy() for name, state in self.graph.states.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the artifact, whole or not at all: a file for ONNX, otherwise a folder."""
        with protecting(self._source.files):
            self.artifact.save(Path(path))

    def run(self, *inputs: Feed) -> list[Array]:
        """The outputs on the target's runtime. Give an array for each input, or one mapping.

        A state that is left out has its initial value.
        """
        return self.artifact.run(bind_inputs(self.graph, inputs))

    def verify(self, *inputs: Feed, seed: int = 0, tolerance: float | None = None) -> Report:
        """Compare with the source, on these inputs or on seeded ones.

        `tolerance` is the error allowed, as a share of an output's largest magnitude.
        Raises `VerificationError`, which names the first layer that differs.
        """
        from irgraph.verification import Subject, verify

        stages = self._source, self._lift(), self.pipeline, self.graph
        subject = Subject(*stages, self.target, self._plan.backend, self.artifact)
        return verify(subject, inputs, seed, tolerance)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "artifact":
            raise AttributeError(name)
        return getattr(self.artifact, name)

    def __repr__(self) -> str:
        counts = ", ".join(
            f"{count} {name}" for name, count in self.graph.count_ops().most_common()
        )
        return f"<Result for {self.target}: {self.graph!r}; {counts}>"


def compile(
    model: object,
    target: str = "caffe2",
    *,
    io_layout: IOLayout = "source",
    optimize: bool = True,
    passes: PassList | None = None,
    plugins: Plugin | Iterable[Plugin] = (),
    verify: bool = False,
    **options: Any,
) -> Result:
    """Compile a path, a live model or a `Graph`, which is left as it is.

    `options` are those of `load`, and those of the target, such as `opset`.
    """
    choices = {"io_layout": io_layout, "optimize": optimize, "passes": passes}
    result = build(model, target, plugins=plugins, keep_lifted=True, **choices, **options)
    if verify:
        for warning in result.verify().warnings:
            warn(warning, stacklevel=2)
    return result


def build(
    model: object,
    target: str,
    *,
    plugins: Plugin | Iterable[Plugin],
    keep_lifted: bool,
    **options: Any,
) -> Result:
    """`compile`. Without `keep_lifted` it needs less memory, and lifts again if it has to."""
    load_plugins(plugins)
    load_keywords, plan_options = split_options(options)
    plan = Plan.make(target, **plan_options)
    source = Source.open(model, (), load_keywords)
    lift = source.lift().copy if keep_lifted else source.lift
    graph = plan.lower_fresh(lift)
    if refusals := plan.refusals(graph):
        heading = f"{target} cannot express these layers"
        raise UnsupportedError.listing(heading, refusals, _other_targets(target, lift()))
    return Result(graph, plan.backend.emit(graph), plan, source, lift)


def pipeline(
    target: str, *, io_layout: IOLayout = "source", optimize: bool = True, **options: Any
) -> Pipeline:
    """The passes that `compile` runs for these arguments. Edit it, and give it as `passes`."""
    return Plan.make(target, io_layout, optimize=optimize, **options).pipeline


def split_options(options: Mapping[str, Any]) -> tuple[LoadKeywords, dict[str, Any]]:
    """The keywords for the frontend, and the rest."""
    loading: Any = {k: v for k, v in options.items() if k in LoadKeywords.__optional_keys__}
    return loading, {k: v for k, v in options.items() if k not in loading}


def _backend(target: str, options: Mapping[str, Any]) -> Backend:
    kind = BACKENDS[target]
    given = {name: value for name, value in options.items() if value is not None}
    if unknown := set(given) - {field.name for field in dataclasses.fields(kind)}:
        raise UsageError(f"the target {target} has no option {min(unknown)}")
    return kind(**given)


def _other_targets(refusing: str, lifted: Graph) -> str:
    def accepts(target: str) -> bool:
        try:
            plan = Plan.make(target)
            return not plan.refusals(plan.lower(lifted))
        except IRGraphError:
            return False

    able = [target for target in BACKENDS.names() if target != refusing and accepts(target)]
    if able:
        return f"These targets can: {', '.join(able)}."
    return "No other target can. Cut them off with --input and --output."
