"""A graph on its way through a pipeline."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass

from irgraph.dump.excerpts import Neighbourhood
from irgraph.ir.graph import Graph
from irgraph.pipelines import Pipeline, run_pass
from irgraph.text.printer import Numbering, Printer


@dataclass(frozen=True)
class Stage:
    """The graph after one pass, until the next stage is asked for: passes work in place."""

    name: str
    graph: Graph
    seconds: float | None
    numbering: Numbering
    types: bool

    def printer(self) -> Printer:
        """A value or tensor has the same number in every stage, so that stages can be diffed."""
        return Printer(self.graph, self.numbering, types=self.types)


def stages(
    graph: Graph, pipeline: Pipeline, around: Neighbourhood | None = None, *, types: bool = True
) -> Iterator[Stage]:
    """The graph as lifted, then after each pass. The graph is changed."""
    numbering = Numbering()

    def stage(name: str, seconds: float | None) -> Stage:
        shown = graph if around is None else around.excerpt(graph, numbering)
        return Stage(name, shown, seconds, numbering, types)

    yield stage("lifted", None)
    for each in pipeline.passes:
        start = time.perf_counter()
        run_pass(each, graph)
        yield stage(each.name, time.perf_counter() - start)
