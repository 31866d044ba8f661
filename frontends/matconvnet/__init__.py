"""The MatConvNet frontend: SimpleNN and DagNN models in MAT v5 and v7.3 files."""

from __future__ import annotations

from pathlib import Path

from irgraph.formats.untrusted import read_head
from irgraph.ir.graph import Graph
from irgraph.options import LoadOptions
from irgraph.stages import Frontend, ModelInfo

__all__ = ["MatConvNetFrontend"]

_SIGNATURES = (b"MATLAB 5.0", b"MATLAB 7.3")


class MatConvNetFrontend(Frontend):
    def recognises(self, model: object) -> bool:
        return isinstance(model, Path) and read_head(model, len(_SIGNATURES[0])) in _SIGNATURES

    def load(self, model: Path, options: LoadOptions) -> Graph:
        from irgraph.frontends.matconvnet.opening import load

        return load(model, options)

    def describe(self, model: Path, options: LoadOptions) -> ModelInfo:
        from irgraph.frontends.matconvnet.opening import describe

        return describe(model, options)
