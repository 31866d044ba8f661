"""A `Graph`, or an `.ir` file, as a model."""

from __future__ import annotations

from pathlib import Path

from irgraph.ir.graph import Graph
from irgraph.options import LoadOptions
from irgraph.stages import Frontend


class IRFrontend(Frontend):
    def recognises(self, model: object) -> bool:
        return isinstance(model, Graph)

    def load(self, model: Graph | Path, options: LoadOptions) -> Graph:
        options.allow_only((), "IR")
        assert isinstance(model, Graph)
        return model.copy()
