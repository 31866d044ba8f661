"""The MatConvNet frontend: SimpleNN and DagNN models in MAT v5 and v7.3 files."""

from __future__ import annotations

from pathlib import Path

from irgraph.ir.graph import Graph
from irgraph.options import LoadOptions
from irgraph.stages import Frontend, ModelInfo

__all__ = ["MatConvNetFrontend"]

_SIGNATURES = (b"MATLAB 5.0", b"MATLAB 7.3")


class MatConvNetFrontend(Frontend):
    def recognises(self, model: object) -> bool:
        try:
            if not (isinstance(model, Path) and model.is_file()):
                return False
            with model.open("rb") as file:
                return file.read(len(_SIGNATURES[0])) in _SIGNATURES
        except OSError:
            return False

    def load(self, model: Path, options: LoadOptions) -> Graph:
        from irgraph.frontends.matconvnet.opening import load

        return load(model, options)

    def describe(self, model: Path, options: LoadOptions) -> ModelInfo:
        from irgraph.frontends.matconvnet.opening import describe

        return describe(model, options)
