"""The Keras frontend: files of Keras 1, 2 and 3, and live models."""

from __future__ import annotations

import glob
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from irgraph.formats.moving_averages import ADVICE, FACT
from irgraph.frontends.keras.files import file_kind
from irgraph.ir.graph import Graph
from irgraph.ir.tensors import Tensor
from irgraph.options import LoadOptions
from irgraph.stages import Frontend, ModelInfo, Reference

if TYPE_CHECKING:
    from irgraph.frontends.keras.model.records import Model

_PACKAGES = ("keras.", "tf_keras.", "tensorflow.python.keras.")


class KerasFrontend(Frontend):
    """Imports the readers only once a model is known to be Keras's."""

    def recognises(self, model: object) -> bool:
        if isinstance(model, Path):
            return file_kind(model) is not None
        bases = type(model).__mro__
        return any(c.__name__ == "Model" and c.__module__.startswith(_PACKAGES) for c in bases)

    def load(self, model: Any, options: LoadOptions) -> Graph:
        source = _read(model, options, need_weights=True)
        if source is None:
            from irgraph.frontends.keras.live.tracing import trace_model

            return trace_model(model, options)
        if source.optimizer and options.moving_averages is None:
            _warn_of_averages(source)
        return lift_records(source, options)

    def describe(self, model: Any, options: LoadOptions) -> ModelInfo:
        from irgraph.frontends.keras.convert.description import describe
        from irgraph.frontends.keras.files.averages import count_averages

        source = _read(model, options, need_weights=False)
        if source is None:
            return super().describe(model, options)
        info = describe(source, options, _trace)
        count = count_averages(source)
        facts = {FACT: "some" if count is None else count} if count != 0 else {}
        return replace(info, metadata={**info.metadata, **facts})

    def _load_with_gaps(self, model: Any, options: LoadOptions) -> Graph | None:
        from irgraph.frontends.keras.convert.gaps import lift_with_gaps

        source = _read(model, options, need_weights=True)
        return lift_with_gaps(source, options, _trace) if source else None

    def files(self, path: Path) -> Iterable[Path]:
        """The shards beside their map, as Keras names them."""
        stem, is_map, _ = path.name.partition(".weights.json")
        return path.parent.glob(f"{glob.escape(stem)}_*.weights.h5") if is_map else ()

    def stored_weights(self, model: Any) -> Mapping[str, Tensor]:
        from irgraph.frontends.keras.files.reading import read_stored_weights

        return (
            read_stored_weights(model) if isinstance(model, Path) else super().stored_weights(model)
        )

    def reference(self, model: Any, options: LoadOptions, graph: Graph) -> Reference | None:
        from irgraph.frontends.keras.live.reference import open_reference

        # Keras would run the raw weights.
        return None if options.moving_averages else open_reference(model, options, graph)


def lift_records(source: Model, options: LoadOptions) -> Graph:
    from irgraph.frontends.keras.convert import bfloat16
    from irgraph.frontends.keras.convert.lifting import lift

    return bfloat16.round_results(lift(source, options, _trace), source)


def _trace(*call: Any) -> Any:
    from irgraph.frontends.keras.live.tracing import trace_layer

    return trace_layer(*call)


def _warn_of_averages(source: Model) -> None:
    from irgraph.frontends.keras.files.averages import has_other_averages

    if has_other_averages(source):
        warnings.warn(f"the optimiser also holds moving averages; {ADVICE}", stacklevel=5)


def _read(model: Any, options: LoadOptions, need_weights: bool) -> Model | None:
    """None for a live model whose `call` is its own code, which only tracing can read."""
    from irgraph.frontends.keras.files.averages import use_averages

    allowed = ["inputs", "outputs", "consts", "custom_objects"]
    if isinstance(model, Path):
        from irgraph.frontends.keras.files.reading import read_model

        options.allow_only([*allowed, "weights", "moving_averages"], "a Keras model")
        source: Model | None = read_model(model, options.weights, need_weights)
    else:
        from irgraph.frontends.keras.live.reading import read_live_model

        options.allow_only([*allowed, "moving_averages"], "a live Keras model")
        source = read_live_model(model)
    if source is None:
        options.allow_only(allowed, "a subclassed Keras model")
    elif options.moving_averages:
        use_averages(source)
    return source
