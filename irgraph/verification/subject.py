"""What is verified: one compilation, with each of its stages."""

from __future__ import annotations

from dataclasses import dataclass

from irgraph.ir.graph import Graph
from irgraph.loading import Source
from irgraph.pipelines import Pipeline
from irgraph.stages import Artifact, Backend


@dataclass(frozen=True)
class Subject:
    source: Source
    lifted: Graph
    pipeline: Pipeline
    lowered: Graph
    target: str
    backend: Backend
    artifact: Artifact
