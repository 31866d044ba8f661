"""Making a layer of a file live again, from a class or function that the user supplies."""

from __future__ import annotations

import copy
import inspect
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from irgraph import plugins
from irgraph.errors import ModelError, UnsupportedError
from irgraph.frontends.keras.convert.activations import FUNCTION_MODULE
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.files import is_hub_module
from irgraph.frontends.keras.files.weight_trees import WeightTree
from irgraph.frontends.keras.live.hub_classes import HUB_PREFIXES, hub_class, vetted
from irgraph.frontends.keras.live.reading import inner_layers
from irgraph.frontends.keras.model.records import Dialect, LayerSpec
from irgraph.frontends.keras.model.trees import dicts_in
from irgraph.ir.tensors import Tensor

_PACKAGES = ("keras", "tf_keras")


def keras_of(cls: type) -> Any | None:
    """The package, Keras 3 or tf_keras, whose `Layer` a class derives from."""
    bases = (base.__module__.partition(".")[0] for base in cls.__mro__ if base.__name__ == "Layer")
    return next((sys.modules[package] for package in bases if package in _PACKAGES), None)


def revive(layer: Layer) -> Any | None:
    """A function, or a Keras layer that has no weights yet. None if the user supplies neither."""
    spec, supplied = layer.spec, supplied_objects(layer.session.options.custom_objects)
    if spec.kind == "Lambda" or spec.module == FUNCTION_MODULE:
        stored = spec.config.get("function")
        saved_name = stored.get("config") if isinstance(stored, dict) else stored
        found = (_look_up(supplied, name) for name in (layer.path, spec.name, saved_name))
        function = next((f for f in found if callable(f) and not inspect.isclass(f)), None)
        return function and partial(function, **(spec.config.get("arguments") or {}))
    if is_hub_module(spec.module) and not _look_up(supplied, spec.kind):
        cls = hub_class(spec.kind)
        with sys.modules["keras"].utils.custom_object_scope(supplied):
            return cls.from_config(vetted(spec.config, supplied))
    cls = _look_up(supplied, spec.kind) or _wrapper_class(spec, supplied)
    keras = keras_of(cls) if inspect.isclass(cls) else None
    if keras is None:
        return None
    _require_plain_data(spec.config, supplied)
    with keras.utils.custom_object_scope(supplied):
        return cls.from_config(copy.deepcopy(spec.config))


def _wrapper_class(spec: LayerSpec, supplied: Mapping[str, Any]) -> Any:
    """Keras's own class for a layer, such as RNN, that holds one of the user's."""
    held = (_look_up(supplied, inner.kind) for inner in spec.walk())
    keras = next((keras_of(cls) for cls in held if inspect.isclass(cls)), None)
    return getattr(keras.layers, spec.kind, None) if keras and not spec.is_custom else None


def supplied_objects(custom_objects: Mapping[str, Any]) -> dict[str, Any]:
    supplied = plugins.definitions()
    for keras in filter(None, map(sys.modules.get, _PACKAGES)):
        # KerasHub registers more than a file may name.
        listed = keras.utils.get_custom_objects().items()
        registered = {name: item for name, item in listed if not name.startswith(HUB_PREFIXES)}
        supplied |= {name.rpartition(">")[2]: item for name, item in registered.items()}
        supplied |= registered
    return supplied | dict(custom_objects)


def _look_up(supplied: Mapping[str, Any], name: object) -> Any:
    if not isinstance(name, str):
        return None
    return supplied.get(name) or supplied.get(name.rpartition(">")[2])


def _require_plain_data(config: Any, supplied: Mapping[str, Any]) -> None:
    """Keras would run the bytecode, and import the modules, that a config names."""
    for item in dicts_in(config):
        kind, module = item.get("class_name"), item.get("module")
        name = item.get("config") if kind == "function" else kind
        is_foreign = isinstance(kind, str) and LayerSpec("", kind, {}, str(module or "")).is_custom
        if kind in ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper"):
            raise UnsupportedError(f"its config holds a {kind}, and a file's code is never run")
        if is_foreign and not _look_up(supplied, name) and not _is_built_in_name(module, name):
            raise UnsupportedError(f"its config needs {name}; supply that too")


def _is_built_in_name(module: object, name: object) -> bool:
    """Keras files some of its own functions under "builtins"."""
    keras = sys.modules.get("keras")
    return module == "builtins" and hasattr(getattr(keras, "activations", None), str(name))


def load_weights(built: Any, spec: LayerSpec, dialect: Dialect) -> None:
    """Give a built layer the file's weights, and put those of `spec` in the layer's order."""
    if spec.inner and not spec.weights:
        for key, specs in spec.inner.items():
            for part, part_spec in zip(inner_layers(built, spec.kind, key), specs, strict=True):
                load_weights(part, part_spec, dialect)
        return
    is_listed = any(weight.name for weight in spec.weights)
    variables = list(built.weights)
    if len(variables) != len(spec.weights):
        raise ModelError(
            f"the weights do not fit the class: {len(spec.weights)} are stored, "
            f"but {spec.kind} has {len(variables)}"
        )
    if not variables:
        return
    listed = [*built.trainable_weights, *built.non_trainable_weights]
    stored = listed if is_listed else _in_archive_order(built, dialect)
    by_variable = dict(zip(map(id, stored), spec.weights, strict=True))
    spec.weights = [by_variable[id(variable)] for variable in variables]
    for variable, (_, tensor) in zip(variables, spec.weights, strict=True):
        if tuple(variable.shape) != tensor.shape:
            raise ModelError(
                f"the weights do not fit the class: its {variable.name} has the shape "
                f"{list(variable.shape)}, but {list(tensor.shape)} is stored"
            )
        variable.assign(np.array(tensor.load()))
    # Some layers compute with copies of their weights.
    for part in built._flatten_layers():
        getattr(part, "finalize_state", lambda: None)()


def _in_archive_order(built: Any, dialect: Dialect) -> list[Any]:
    """The variables as a .keras file has them, which depends on the attributes that hold them.

    Keras knows best: it saves the layer with each variable filled with its own number.
    """
    import h5py

    variables = list(built.weights)
    for number, variable in enumerate(variables):
        variable.assign(np.full(variable.shape, number, np.asarray(variable).dtype))
    keras: Any = keras_of(type(built))
    holder = keras.Model()
    holder.item, holder.built = built, True
    tensors = {}

    def note(path: str, entry: Any) -> None:
        if isinstance(entry, h5py.Dataset):
            tensors[path.removeprefix("item/")] = Tensor.of(np.ravel(entry)[:1].astype(np.int64))

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "order.weights.h5")
        holder.save_weights(str(path))
        with h5py.File(path) as file:
            file.visititems(note)
    probe = LayerSpec("", type(built).__name__, {})
    WeightTree(tensors).bind(probe, dialect)
    numbers = [int(number) for _, tensor in probe.weights for number in tensor.load()]
    if sorted(numbers) != list(range(len(variables))):
        raise UnsupportedError("the class stores its weights in a way of its own")
    return [variables[number] for number in numbers]
