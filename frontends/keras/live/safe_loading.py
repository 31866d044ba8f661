"""Letting Keras open a file, once it is certain that this runs nothing and reads nothing else.

Keras's own safe mode does not cover HDF5 files or every layer, so each class that the file names is
checked first, and Keras is given a private copy of what was checked.
"""

from __future__ import annotations

import json
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import h5py

from irgraph.errors import RunError
from irgraph.frontends.keras.files import CONFIG_NAME, file_kind
from irgraph.frontends.keras.files.archives import Folder, open_archive
from irgraph.frontends.keras.model.trees import dicts_in
from irgraph.options import LoadOptions

_WEIGHTS_NAME = "model.weights.h5"
_NAMESPACES = ("layers", "initializers", "regularizers", "constraints")
_KERAS_MODULE = re.compile(r"(keras|tf_keras)(\.\w+)*|builtins|")
_CONTAINERS = frozenset(
    {"Functional", "Model", "Sequential", "DTypePolicy", "FloatDTypePolicy", "Policy"}
    | {"TensorShape", "__ellipsis__", "__keras_tensor__", "__numpy__", "__slice__"}
    | {"__tensor__", "__tuple__"}
    | {"QuantizedDTypePolicy", "QuantizedFloat8DTypePolicy", "Int4DTypePolicy", "AbsMaxQuantizer"}
    | {"Int8QuantizationConfig", "Int4QuantizationConfig", "Float8QuantizationConfig"}
)
_RUNS_CODE = frozenset(
    {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
)
_LAYER_PATH = re.compile(r"[\w./-]+")
_OP_LAYERS = ("TFOpLambda", "SlicingOpLambda")
_PURE_FUNCTION = re.compile(
    r"(compat\.v1\.)?((__operators__|image|linalg|math|nn|signal)\.\w+|broadcast_to|cast"
    r"|clip_by_value|concat|convert_to_tensor|einsum|expand_dims|fill|gather|gather_nd|identity"
    r"|norm|one_hot|ones|ones_like|pad|range|repeat|reshape|reverse|roll|shape|slice|split|squeeze"
    r"|stack|stop_gradient|tensordot|tile|transpose|unstack|where|zeros|zeros_like)"
)


def load_safely(keras: Any, path: Path, options: LoadOptions) -> Any:
    """The model. Raises `RunError` for a file that Keras must not be given."""
    custom = dict(options.custom_objects)
    with tempfile.TemporaryDirectory() as scratch:
        copy, config = _checked_copy(path, Path(scratch, "model"))
        _check_config(keras, config, custom)
        if copy.suffix == ".json":
            model = keras.models.model_from_json(json.dumps(config), custom)
        else:
            model = keras.models.load_model(str(copy), custom, compile=False)
        if options.weights is not None:
            model.load_weights(str(_checked_copy(options.weights, Path(scratch, "other"))[0]))
    return model


def _checked_copy(path: Path, stem: Path) -> tuple[Path, Any]:
    """A copy with the suffix by which Keras tells its format, and the architecture in it."""
    kind = file_kind(path)
    if kind == "json":
        config = _parse(path.read_bytes())
        if "weight_map" in config:
            return _checked_shards(config, Folder(path), stem), None
        return stem.with_suffix(".json"), _parse(config) if isinstance(config, str) else config
    copy = stem.with_suffix(".h5")
    if kind == "hdf5":
        shutil.copyfile(path, copy)
        with h5py.File(copy, "r") as file:
            _check_hdf5(file)
            config = json.loads(file.attrs.get("model_config", "null"))
            is_listed = config is not None or "layer_names" in file.attrs
        return copy if is_listed else copy.rename(stem.with_suffix(".weights.h5")), config
    with open_archive(path) as archive:
        members = {
            name: archive.find(name) for name in (CONFIG_NAME, "metadata.json", _WEIGHTS_NAME)
        }
        data = {name: region.view() for name, region in members.items() if region is not None}
        if len(data) != len(members):
            raise RunError(f"Keras is only given an archive with {', '.join(members)}")
        config = _parse(bytes(data[CONFIG_NAME]))
        copy.write_bytes(data[_WEIGHTS_NAME])
        with h5py.File(copy, "r") as file:
            _check_hdf5(file)
        with zipfile.ZipFile(stem.with_suffix(".keras"), "w") as packed:
            packed.writestr(CONFIG_NAME, json.dumps(config))
            packed.writestr("metadata.json", bytes(data["metadata.json"]))
            packed.write(copy, _WEIGHTS_NAME)
    return stem.with_suffix(".keras"), config


def _checked_shards(shard_map: dict[str, Any], folder: Folder, stem: Path) -> Path:
    """A copy of the map, which names only the copies of the shards beside it."""

    @cache
    def copied(name: str) -> str:
        if (shard := folder.find(name)) is None:
            raise RunError(f"the shard {name} is missing")
        copy = stem.with_name(f"{stem.name}_{next(numbers):05}.weights.h5")
        copy.write_bytes(shard.view())
        with h5py.File(copy, "r") as file:
            _check_hdf5(file)
        return copy.name

    numbers = count()
    renamed = {
        key: copied(entry) if isinstance(entry, str) else list(map(copied, entry))
        for key, entry in shard_map["weight_map"].items()
    }
    (path := stem.with_suffix(".weights.json")).write_text(json.dumps({"weight_map": renamed}))
    return path


def _parse(text: str | bytes) -> Any:
    """The architecture without its losses and optimisers, which may be anyone's classes."""
    return json.loads(
        text, object_hook=lambda entry: {k: v for k, v in entry.items() if k != "compile_config"}
    )


def _check_hdf5(file: Any) -> None:
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        if not isinstance(link, h5py.HardLink) or (
            isinstance(item := file[name], h5py.Dataset) and (item.external or item.is_virtual)
        ):
            raise RunError(f"Keras would follow {name} out of the file")


def _check_config(keras: Any, config: Any, custom: Mapping[str, Any]) -> None:
    for item in dicts_in(config):
        if isinstance(item.get("vocabulary"), str):
            raise RunError("Keras would read a vocabulary from another file")
        if "class_name" in item and not is_harmless(keras, item, custom):
            raise RunError(f"Keras would run code that the file names ({item['class_name']})")


def is_harmless(keras: Any, item: dict[str, Any], custom: Mapping[str, Any]) -> bool:
    kind, module = str(item["class_name"]), item.get("module") or ""
    if kind in _RUNS_CODE:
        return False
    name = str(item["config"]) if kind == "function" else kind
    # The user's own classes and functions, which Keras looks for before it imports anything.
    known = name if kind == "function" else item.get("registered_name") or name
    if keras.utils.get_registered_object(known, custom) is not None:
        return True
    if not _KERAS_MODULE.fullmatch(module):
        return False
    if kind == "function":
        return not name.startswith("_") and name in dir(keras.activations)
    if kind == "DTypePolicyMap":  # Keras takes its keys for regular expressions.
        paths = dict(item.get("config") or {}).get("policy_map") or ()
        return all(_LAYER_PATH.fullmatch(str(path)) for path in paths)
    if kind in _OP_LAYERS:
        return _PURE_FUNCTION.fullmatch(item["config"]["function"]) is not None
    if module.startswith("keras.src.ops."):
        found = getattr(sys.modules.get(module), kind, None)
        return isinstance(found, type) and issubclass(found, keras.Operation)
    classes = (getattr(getattr(keras, space), kind, None) for space in _NAMESPACES)
    return kind in _CONTAINERS or any(isinstance(each, type) for each in classes)
