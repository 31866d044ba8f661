"""From a `.keras` file or a preset folder to a live model.

Keras is given a config that was vetted and a private copy of the weights, never the user's files.
"""

from __future__ import annotations

import inspect
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from irgraph.errors import ModelError, UnsupportedError, with_next_step
from irgraph.frontends.common.errors import errors_at
from irgraph.frontends.common.frameworks import import_framework, running_foreign_code
from irgraph.frontends.keras.files import CONFIG_NAME, file_kind
from irgraph.frontends.keras.files.archives import open_archive
from irgraph.frontends.keras.files.byte_ranges import Region
from irgraph.frontends.keras.files.reading import read_stored_weights, tensors_in
from irgraph.frontends.keras.hub.preprocessing import Preprocessing
from irgraph.frontends.keras.hub.recognition import config_in
from irgraph.frontends.keras.live.hub_classes import (
    import_keras_hub,
    vetted,
)
from irgraph.frontends.keras.live.user_code import supplied_objects
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType
from irgraph.options import LoadOptions

_TASK_NAME = "task.json"
_TASK_WEIGHTS_NAME = "task.weights.h5"
_PRESET_PARTS = ("tokenizer", "image_converter", "audio_converter", "video_converter")
_COMPILE_LIVE = "if you trust it, load it with KerasHub and compile the live model"
_NAME_COUNTS = "object_name_uids"
_BRAIN_FLOATS = ("bfloat16", "mixed_bfloat16")


@dataclass(frozen=True)
class HubModel:
    """A live backbone or task, and what is meant to run before it."""

    model: Any
    preprocessing: Preprocessing
    location: str


def open_model(source: Any, options: LoadOptions) -> HubModel:
    allowed = ["inputs", "outputs", "consts", "custom_objects", "kv_cache"]
    if not isinstance(source, Path):
        options.allow_only(allowed, "a live KerasHub model")
        preprocessing = Preprocessing.of_layer(getattr(source, "preprocessor", None))
        return HubModel(source, preprocessing, f"the model {source.name}")
    options.allow_only([*allowed, "weights"], "a KerasHub model")
    with errors_at(source):
        loader = _Loader(source, options)
        with _numbering_anew():
            return loader.load()


@contextmanager
def _numbering_anew() -> Iterator[None]:
    """Keras numbers unnamed layers by how many it has made. Their names must not depend on that."""
    state = import_framework("keras.src.backend.common.global_state")
    counts = state.get_global_attribute(_NAME_COUNTS)
    state.set_global_attribute(_NAME_COUNTS, None)
    try:
        yield
    finally:
        state.set_global_attribute(_NAME_COUNTS, counts)


class _Loader:
    def __init__(self, path: Path, options: LoadOptions) -> None:
        self._path = path
        self._weights = options.weights
        self._hub = import_keras_hub()
        self._keras = import_framework("keras")
        self._supplied = supplied_objects(options.custom_objects)
        with config_in(path) as region:
            assert region is not None
            self._config = region.json(CONFIG_NAME)
        self._members: dict[str, Region] = {}
        if file_kind(path) != "json":
            names = (_TASK_NAME, _TASK_WEIGHTS_NAME, *(f"{part}.json" for part in _PRESET_PARTS))
            with open_archive(path) as archive:
                self._members = {name: found for name in names if (found := archive.find(name))}

    def load(self) -> HubModel:
        task = self._members.get(_TASK_NAME)
        config = task.json(_TASK_NAME) if task else self._config
        arguments = config.get("config")
        if not isinstance(arguments, dict):
            raise ModelError("its config has no arguments for the class")
        if "preprocessor" in arguments:
            preprocessing = Preprocessing.of_config(arguments["preprocessor"], self._build)
            config = config | {"config": arguments | {"preprocessor": None}}
        else:
            parts = (part for part in _PRESET_PARTS if f"{part}.json" in self._members)
            preprocessing = Preprocessing(None, tuple(parts))
        weights = read_stored_weights(self._weights or self._path)
        model = self._build(config)
        self._warn_of_unknown_keys(config["config"], model)
        self._assign(model.backbone if task else model, weights)
        if task and model.has_task_weights():
            self._assign_head(model)
        return HubModel(model, preprocessing, str(self._path))

    def _build(self, config: Any) -> Any:
        try:
            safe = _in_float32(vetted(config, self._supplied))
        except UnsupportedError as error:
            raise UnsupportedError(
                f"{self._path}: {with_next_step(error, _COMPILE_LIVE)}"
            ) from None
        with self._blaming_the_file("cannot build the model from its config"):
            try:
                return self._keras.saving.deserialize_keras_object(safe, self._supplied)
            except TypeError as error:
                # Keras puts the whole config in front of the cause, at every level.
                raise TypeError(str(error).rpartition("Exception encountered: ")[2]) from error

    def _warn_of_unknown_keys(self, arguments: dict[str, Any], model: Any) -> None:
        """KerasHub's models take any keyword: one that it has retired, and one from its future."""
        known = model.get_config().keys() | inspect.signature(type(model).__init__).parameters
        if unknown := sorted(arguments.keys() - known):
            warnings.warn(
                f"{type(model).__name__} of KerasHub {self._hub.__version__} does not know "
                f"{', '.join(unknown)}; if a later release wrote the file, install that one",
                stacklevel=1,
            )
        if isinstance(inner := arguments.get("backbone"), dict) and hasattr(model, "backbone"):
            is_functional = inner.get("class_name") in ("Functional", "Sequential")
            self._warn_of_unknown_keys({} if is_functional else inner["config"], model.backbone)

    def _assign_head(self, task: Any) -> None:
        if _TASK_WEIGHTS_NAME not in self._members:
            raise ModelError(f"{_TASK_WEIGHTS_NAME}, with the weights of the task, is missing")
        weights = tensors_in(self._members[_TASK_WEIGHTS_NAME])
        self._assign(task, weights, *task.backbone._flatten_layers())

    def _assign(self, model: Any, weights: Mapping[str, Tensor], *skipped: Any) -> None:
        # Keras leaves some layers that it finds no weights for as they are.
        kept = {id(variable) for layer in skipped for variable in layer.weights}
        floats = [each for each in model.weights if "float" in each.dtype and id(each) not in kept]
        for variable in floats:
            variable.assign(self._keras.ops.full(variable.shape, np.nan, variable.dtype))
        optimizer = getattr(model, "optimizer", None)
        with tempfile.TemporaryDirectory(prefix="irgraph-") as folder:
            copy = Path(folder, "model.weights.h5")
            _write_weights(copy, weights)
            with self._blaming_the_file("cannot fit the weights"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._load_weights(model, copy, [optimizer, *skipped])
        for variable in floats:
            if 0 not in variable.shape and self._keras.ops.all(self._keras.ops.isnan(variable)):
                raise ModelError(f"it has no numbers for the weight {variable.path}")

    def _load_weights(self, model: Any, path: Path, skipped: list[Any]) -> None:
        try:
            self._keras.saving.load_weights(model, path, objects_to_skip=skipped)
        except ValueError as error:
            # Keras lists the reprs of all the layers that failed.
            if not (first := re.search(r"for object <(\w+) name=([^,>]+)", str(error))):
                raise
            raise ModelError(
                f"its config cannot fit the weights, first at {first[2]} ({first[1]}); "
                "take the config and the weights from the same model"
            ) from error

    def _blaming_the_file(self, failure: str) -> AbstractContextManager[None]:
        return running_foreign_code(f"KerasHub {self._hub.__version__} {failure}", ModelError)


def _in_float32(config: Any, is_policy: bool = False) -> Any:
    """No target computes in bfloat16, and a model that never does has no rounded constants."""
    if isinstance(config, list):
        return [_in_float32(item) for item in config]
    if isinstance(config, dict):
        return {key: _in_float32(item, is_policy or key == "dtype") for key, item in config.items()}
    return "float32" if is_policy and config in _BRAIN_FLOATS else config


def _write_weights(path: Path, weights: Mapping[str, Tensor]) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        for name, tensor in weights.items():
            if tensor.dtype is DType.BF16:
                halves = tensor.dtype.encode(tensor.load()).view("V2").reshape(tensor.shape)
                file.create_dataset(name, data=halves).attrs["dtype"] = tensor.dtype.value
            else:
                file[name] = tensor.load()
