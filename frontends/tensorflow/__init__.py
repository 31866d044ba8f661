"""TensorFlow: GraphDefs, checkpoints, SavedModels and live functions. Files need no TensorFlow."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from irgraph.formats.moving_averages import ADVICE, FACT, average_keys
from irgraph.frontends.common.errors import errors_at
from irgraph.frontends.tensorflow.files.finding import files_of, find_files
from irgraph.frontends.tensorflow.model.records import TFModel
from irgraph.ir.graph import Graph
from irgraph.ir.tensors import Tensor
from irgraph.options import LoadOptions
from irgraph.stages import Frontend, ModelInfo, Reference

__all__ = ["TensorFlowFrontend"]


class TensorFlowFrontend(Frontend):
    def recognises(self, model: object) -> bool:
        if isinstance(model, Path):
            return find_files(model) is not None
        if getattr(getattr(model, "DESCRIPTOR", None), "full_name", "") == "tensorflow.GraphDef":
            return True
        # An object of TensorFlow's can only exist once TensorFlow has been imported.
        tf = sys.modules.get("tensorflow")
        return tf is not None and isinstance(
            model,
            (tf.Graph, tf.__internal__.tracking.AutoTrackable, tf.types.experimental.Callable),
        )

    def load(self, model: Any, options: LoadOptions) -> Graph:
        from irgraph.frontends.tensorflow.walk.lifting import lift

        with errors_at(model if isinstance(model, Path) else None):
            graph = lift(opened := _open(model, options), options)
        if opened.averages and options.moving_averages is None:
            warnings.warn(f"the checkpoint also holds moving averages; {ADVICE}", stacklevel=4)
        return graph

    def describe(self, model: Any, options: LoadOptions) -> ModelInfo:
        from irgraph.frontends.tensorflow.walk.description import describe

        files = find_files(model) if isinstance(model, Path) else None
        if files and files.graph is None:
            stored = self.stored_weights(model)
            count = sum(tensor.size for tensor in stored.values())
            info = ModelInfo("TensorFlow checkpoint with no graph", parameter_count=count)
            averaged = len(average_keys(stored))
        else:
            with errors_at(model if files else None):
                info = describe(opened := _open(model, options), options)
            averaged = len(opened.averages)
        facts = {FACT: averaged} if averaged else {}
        return replace(info, metadata={**info.metadata, **facts})

    def weighted_parts(self, model: Any, options: LoadOptions) -> Iterable[LoadOptions]:
        from irgraph.frontends.tensorflow.walk.weighted_parts import weighted_parts

        with errors_at(model if isinstance(model, Path) else None):
            return weighted_parts(_open(model, options), options)

    def _load_with_gaps(self, model: Any, options: LoadOptions) -> Graph:
        from irgraph.frontends.tensorflow.walk.gaps import lift_with_gaps

        return lift_with_gaps(_open(model, options), options)

    def files(self, path: Path) -> Iterable[Path]:
        return files_of(path)

    def stored_weights(self, model: Any) -> Mapping[str, Tensor]:
        from irgraph.frontends.tensorflow.files.checkpoints import Checkpoint

        files = find_files(model) if isinstance(model, Path) else None
        if files is None or files.checkpoint is None:
            return super().stored_weights(model)
        return Checkpoint(files.checkpoint)

    def reference(self, model: Any, options: LoadOptions, graph: Graph) -> Reference | None:
        from irgraph.frontends.tensorflow.live.reference import open_reference

        return open_reference(model, options, graph)


def _open(model: Any, options: LoadOptions) -> TFModel:
    if isinstance(model, Path):
        from irgraph.frontends.tensorflow.files.sources import open_path

        return open_path(model, options)
    from irgraph.frontends.tensorflow.live.reading import open_live

    return open_live(model, options)
