"""KerasHub's backbones and tasks, built from the installed package's classes and then traced."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from irgraph.frontends.keras import KerasFrontend
from irgraph.frontends.keras.files import file_kind
from irgraph.ir.graph import Graph
from irgraph.ir.tensors import Tensor
from irgraph.options import LoadOptions
from irgraph.stages import Frontend, ModelInfo, Reference

if TYPE_CHECKING:
    from irgraph.frontends.keras.hub.decode_step import DecodeStep
    from irgraph.frontends.keras.hub.forward import Forward


class KerasHubFrontend(Frontend):
    """Takes a model whose own class is KerasHub's. One that only holds such layers is Keras's."""

    def recognises(self, model: object) -> bool:
        if not isinstance(model, Path):
            from_hub = (c.__module__.startswith("keras_hub.") for c in type(model).__mro__)
            return any(from_hub) and KerasFrontend().recognises(model)
        if file_kind(model) not in ("zip", "folder", "json"):
            return False
        from irgraph.frontends.keras.hub.recognition import holds_hub_model

        return holds_hub_model(model)

    def load(self, model: Any, options: LoadOptions) -> Graph:
        return _open(model, options).lift()

    def describe(self, model: Any, options: LoadOptions) -> ModelInfo:
        if options.kv_cache:
            return super().describe(model, options)
        return _forward(model, options).describe()

    def files(self, path: Path) -> Iterable[Path]:
        return KerasFrontend().files(path)

    def stored_weights(self, model: Any) -> Mapping[str, Tensor]:
        return KerasFrontend().stored_weights(model)

    def reference(self, model: Any, options: LoadOptions, graph: Graph) -> Reference | None:
        return _open(model, options).reference(graph)


def _forward(model: Any, options: LoadOptions) -> Forward:
    from irgraph.frontends.keras.hub.files import open_model
    from irgraph.frontends.keras.hub.forward import Forward

    return Forward(open_model(model, options), replace(options, weights=None))


def _open(model: Any, options: LoadOptions) -> Forward | DecodeStep:
    if not options.kv_cache:
        return _forward(model, options)
    from irgraph.frontends.keras.hub.decode_step import DecodeStep
    from irgraph.frontends.keras.hub.files import open_model

    options.allow_only(["weights", "inputs", "outputs", "custom_objects", "kv_cache"], "--kv-cache")
    return DecodeStep(open_model(model, options), options)
