"""TensorFlow Lite, also called LiteRT. Its files are read without TensorFlow."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from irgraph.formats.untrusted import read_head
from irgraph.ir.graph import Graph
from irgraph.ir.tensors import Tensor
from irgraph.options import LoadOptions
from irgraph.stages import Frontend, ModelInfo, Reference

__all__ = ["TFLiteFrontend"]


class TFLiteFrontend(Frontend):
    def recognises(self, model: object) -> bool:
        return isinstance(model, Path) and read_head(model, 8)[4:] == b"TFL3"

    def load(self, model: Path, options: LoadOptions) -> Graph:
        from irgraph.frontends.tflite.opening import load

        return load(model, options)

    def describe(self, model: Path, options: LoadOptions) -> ModelInfo:
        from irgraph.frontends.tflite.opening import describe

        return describe(model, options)

    def stored_weights(self, model: Path) -> Mapping[str, Tensor]:
        from irgraph.frontends.tflite.opening import stored_weights

        return stored_weights(model)

    def reference(self, model: Path, options: LoadOptions, graph: Graph) -> Reference | None:
        from irgraph.frontends.tflite.reference import open_reference

        return open_reference(model, options)
