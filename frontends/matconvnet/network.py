"""SimpleNN and DagNN in one form: layers that read and write named variables."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from irgraph.errors import ModelError
from irgraph.frontends.matconvnet.values import MatValue, Opaque, Struct, as_list, is_empty
from irgraph.ir.tensors import Tensor

VARIABLES = ("net", "layers", "params", "meta", "classes", "normalization")
"""The top-level variables that can be part of a model."""

SIMPLE_INPUT = "input"
MAX_METADATA_NUMBERS = 1 << 22

_SIMPLE_PARAMETERS = {"bnorm": ("gain", "bias", "moments")}


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    type: str
    """As the file has it: "conv" in a SimpleNN and "dagnn.Conv" in a DagNN."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    parameters: tuple[tuple[str, MatValue], ...]
    settings: Struct

    def __str__(self) -> str:
        return f"{self.name} ({self.type})"


@dataclass(frozen=True)
class Network:
    wrapper: str
    layers: list[Layer]
    metadata: dict[str, Any]


def read_network(variables: Struct) -> Network:
    net = variables if "layers" in variables else next(iter(as_list(variables.get("net"))), None)
    if isinstance(net, Opaque):
        raise ModelError("net is a MATLAB object; in MATLAB, run net = net.saveobj() and save that")
    if not isinstance(net, dict) or is_empty(net.get("layers")):
        raise ModelError("it holds no MatConvNet model: there is neither net.layers nor layers")
    entries = _structs(net, "layers")
    if "block" in entries[0] or "outputs" in entries[0]:
        values = {_text(entry, "name"): entry.get("value", []) for entry in _structs(net, "params")}
        return Network("DagNN", [_dag_layer(entry, values) for entry in entries], _metadata(net))
    return Network("SimpleNN", _simple_layers(entries), _metadata(net))


def _structs(net: Struct, field: str) -> list[Struct]:
    entries = as_list(net.get(field))
    structs = [entry for entry in entries if isinstance(entry, dict)]
    if len(structs) != len(entries):
        raise ModelError(f"it holds no MatConvNet model: each of its {field} must be a struct")
    return structs


def _texts(entry: Struct, field: str) -> tuple[str, ...]:
    items = as_list(entry.get(field))
    texts = tuple(item for item in items if isinstance(item, str))
    if len(texts) != len(items):
        raise ModelError(f"the field {field} of a layer or parameter must hold text")
    return texts


def _text(entry: Struct, field: str, default: str = "") -> str:
    text = next(iter(_texts(entry, field)), default)
    if not text:
        raise ModelError(f"a layer or parameter has no {field}")
    return text


def _simple_layers(entries: list[Struct]) -> list[Layer]:
    """Each layer writes a variable of its own name. A repeated name gets the layer's number."""
    layers: list[Layer] = []
    taken = {SIMPLE_INPUT}
    for number, entry in enumerate(entries, start=1):
        name, type = _text(entry, "name", f"layer{number}"), _text(entry, "type")
        while name in taken:
            name += f"_{number}"
        taken.add(name)
        older = [entry[field] for field in ("filters", "biases") if field in entry]
        roles = _SIMPLE_PARAMETERS.get(type, ("filters", "biases"))
        weights = zip(roles, as_list(entry.get("weights")) or older, strict=False)
        parameters = tuple((f"{name}/{role}", value) for role, value in weights)
        source = layers[-1].name if layers else SIMPLE_INPUT
        layers.append(Layer(name, type, (source,), (name,), parameters, entry))
    return layers


def _dag_layer(entry: Struct, values: Struct) -> Layer:
    name, names = _text(entry, "name"), _texts(entry, "params")
    for missing in (parameter for parameter in names if parameter not in values):
        raise ModelError(f"layer {name} uses the parameter {missing}, which the file lacks")
    block = next(iter(as_list(entry.get("block"))), {})
    if not isinstance(block, dict):
        raise ModelError(f"the block of layer {name} is no struct; save net.saveobj() in MATLAB")
    parameters = tuple((parameter, values[parameter]) for parameter in names)
    inputs, outputs = _texts(entry, "inputs"), _texts(entry, "outputs")
    return Layer(name, _text(entry, "type"), inputs, outputs, parameters, block)


def _metadata(net: Struct) -> dict[str, Any]:
    """Files from before `meta` have its fields beside the layers."""

    def find(*path: str) -> MatValue | None:
        value: MatValue | None = net if is_empty(net.get("meta")) else net["meta"]
        for field in path:
            first = next(iter(as_list(value)), None)
            value = first.get(field) if isinstance(first, dict) else None
        return value

    found = {
        "classes": _strings(find("classes", "name") or find("classes")),
        "class_descriptions": _strings(find("classes", "description")),
        "average_image": _numbers(find("normalization", "averageImage")),
        "image_size": _sizes(find("normalization", "imageSize")) or _sizes(find("inputSize")),
    }
    return {key: value for key, value in found.items() if value}


def _strings(value: MatValue | None) -> list[str]:
    items = as_list(value)
    texts = [item for item in items if isinstance(item, str)]
    return texts if len(texts) == len(items) else []


def _numbers(value: MatValue | None) -> list[Any]:
    """An H, W, C image as nested lists, or one number a channel as a flat list."""
    if not isinstance(value, Tensor) or value.size > MAX_METADATA_NUMBERS:
        return []
    array = value.load().reshape(-1) if value.size in value.shape else value.load()
    return list(array.tolist()) if np.isfinite(array).all() else []


def _sizes(value: MatValue | None) -> list[int]:
    if not isinstance(value, Tensor) or value.size > 4:
        return []
    sizes = value.load().reshape(-1).tolist()
    return [int(size) for size in sizes] if all(map(math.isfinite, sizes)) else []
