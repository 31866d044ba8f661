"""From the JSON of any version of Keras to layer records."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

from irgraph.errors import ModelError, shown
from irgraph.frontends.common.errors import blaming_the_model
from irgraph.frontends.keras.model import keras1
from irgraph.frontends.keras.model.config import decode
from irgraph.frontends.keras.model.records import WHOLE, Call, Dialect, LayerSpec, Network, Slot
from irgraph.frontends.keras.model.trees import dicts_in, flatten, map_leaves, rebuilt

MAX_NESTING = 32

INNER_KEYS = {
    "Bidirectional": ("layer", "backward_layer"),
    "Pipeline": ("layers",),
    "RNN": ("cell",),
    "SpectralNormalization": ("layer",),
    "StackedRNNCells": ("cells",),
    "TimeDistributed": ("layer",),
}
"""The config keys under which a class writes out other layers."""

_FUNCTIONAL = ("Functional", "Model")
# Keras 2 wraps a lone input in a list, except for these.
_KEEP_INPUT_STRUCTURE = (
    "ClassMethod",
    "InstanceMethod",
    "InstanceProperty",
    "SlicingOpLambda",
    "TFOpLambda",
)


def parse_architecture(document: dict[str, Any], release: str) -> tuple[LayerSpec, Dialect]:
    if "class_name" not in document:
        # The output of get_config(), without the wrapper that to_json() adds.
        kind = "Functional" if "input_layers" in document else "Sequential"
        document = {"class_name": kind, "config": document}
    major = _major_version(document, release)
    dialect = Dialect(major, release if release.startswith(f"{major}.") else "")
    Dialect(major, release).warn_if_newer()
    root = _Parser(major).layer(document, "model", 0)
    if major == 1:
        keras1.fill_data_formats(root)
    return root, dialect


def _major_version(document: dict[str, Any], release: str) -> int:
    """The keys decide, since an architecture and its weights may come from different versions."""
    pending = [document]
    while pending:
        config = pending.pop().get("config")
        if isinstance(config, list):
            pending += reversed(config)
        elif isinstance(config, dict):
            if "batch_shape" in config:
                return 3
            if keras1.MARKS & config.keys():
                return 1
            if "batch_input_shape" in config and "dtype" in config:
                return 2
            if isinstance(layers := config.get("layers"), list):
                pending += (entry for entry in reversed(layers) if isinstance(entry, dict))
    stated = release.partition(".")[0]
    return int(stated) if stated in ("1", "2", "3") else 3 if "module" in document else 2


def operation_kind(class_name: str, module: str) -> str:
    """Operations have a prefix, since many share their name with a layer."""
    return (
        f"ops.{class_name}"
        if re.match(r"keras\.(src\.)?(ops|activations)\b", module)
        else class_name
    )


def chain(layers: Sequence[LayerSpec], input_shape: Any) -> Network:
    """The network of a Sequential model, which may have no InputLayer of its own."""
    if not layers:
        raise ModelError("a Sequential model has no layers")
    if layers[0].kind != "InputLayer":
        layers = [_implied_input(layers[0], input_shape), *layers]
    network = Network({}, {}, Slot(layers[0].name, 0, 0), None)
    for spec, following in zip_longest(layers, layers[1:]):
        _append(network, spec)
        spec.output_shape = following and following.input_shape
    return network


def _append(network: Network, spec: LayerSpec) -> None:
    _add_layer(network.layers, spec)
    call = 0
    while (spec.name, call) in network.calls:
        call += 1
    if network.outputs is not None:
        network.calls[spec.name, call] = Call((network.outputs,), {})
    network.outputs = Slot(spec.name, call, WHOLE)


def _add_layer(layers: dict[str, LayerSpec], spec: LayerSpec) -> None:
    known = layers.setdefault(spec.name, spec)
    if (known.kind, known.config.keys()) != (spec.kind, spec.config.keys()):
        raise ModelError(f"two layers are named {spec.name}")


def _implied_input(first: LayerSpec, input_shape: Any) -> LayerSpec:
    inner = first
    while inner.network is not None:
        inner = inner.network.layers[flatten(inner.network.inputs)[0].layer]
    config = inner.config
    shape = config.get("batch_input_shape") or config.get("batch_shape") or input_shape
    dtype = config.get("input_dtype") or config.get("dtype")
    if not isinstance(dtype, str) or dtype.startswith("mixed_"):
        dtype = None
    entries = {"batch_shape": shape, "dtype": dtype, "implied": True}
    return LayerSpec(f"{first.name}_input", "InputLayer", entries)


class _Parser:
    def __init__(self, major: int) -> None:
        self._major = major
        self._shared: dict[int, LayerSpec] = {}

    def layer(self, entry: dict[str, Any], fallback_name: str, depth: int) -> LayerSpec:
        if depth > MAX_NESTING:
            raise ModelError(f"layers are nested deeper than the limit of {MAX_NESTING}")
        config = entry.get("config") if isinstance(entry, dict) else None
        name = config.get("name", fallback_name) if isinstance(config, dict) else fallback_name
        with blaming_the_model(f"the entry of the layer {name} is malformed"):
            return self._layer(entry, fallback_name, depth)

    def _layer(self, entry: dict[str, Any], fallback_name: str, depth: int) -> LayerSpec:
        identity = entry.get("shared_object_id")
        if identity in self._shared:
            return self._shared[identity]
        stored = entry["config"]
        config = dict(stored) if isinstance(stored, dict) else {"layers": stored}
        module = str(entry.get("module") or "")
        name = entry.get("name") or config.get("name") or fallback_name
        if not isinstance(name, str) or not isinstance(entry["class_name"], str):
            raise ModelError(f"the layer {shown(name)} has no proper name or class")
        spec = LayerSpec(name, operation_kind(entry["class_name"], module), config, module)
        spec.input_shape = decode((entry.get("build_config") or {}).get("input_shape"))
        if spec.kind == "Sequential" and not spec.is_custom:
            shape = decode(config.get("build_input_shape")) or spec.input_shape
            spec.network = self._sequential(config.pop("layers"), shape, depth)
        elif spec.kind in _FUNCTIONAL and "input_layers" in config:
            spec.network = self._functional(config, depth)
        else:
            self._plain_layer(spec, depth)
        if identity is not None:
            self._shared[identity] = spec
        return spec

    def _plain_layer(self, spec: LayerSpec, depth: int) -> None:
        if self._major == 1:
            keras1.upgrade_config(spec)
        config = spec.config
        if spec.kind == "Bidirectional" and not config.get("backward_layer"):
            config["backward_layer"] = _reversed(config["layer"])
        keys = () if spec.is_custom else INNER_KEYS.get(spec.kind, ())
        if not spec.is_custom and _is_layer_entry(config.get("activation")):
            keys = (*keys, "activation")
        for key in keys:
            entries = config[key] if isinstance(config[key], list | tuple) else [config[key]]
            spec.inner[key] = [self.layer(entry, key, depth + 1) for entry in entries]
        spec.config = {
            key: item if key in keys else decode(item) for key, item in spec.config.items()
        }

    def _sequential(self, entries: list[Any], input_shape: Any, depth: int) -> Network:
        if self._major == 1:
            return self._keras1_sequential(entries, depth)
        return chain(
            [self.layer(entry, f"layer_{i}", depth + 1) for i, entry in enumerate(entries)],
            input_shape,
        )

    def _keras1_sequential(self, entries: list[Any], depth: int) -> Network:
        """Keras 1 stores nested Sequential models, and the branches of a Merge, as one model."""
        if depth > MAX_NESTING:
            raise ModelError(f"layers are nested deeper than the limit of {MAX_NESTING}")
        flat, pending = [], entries[::-1]
        while pending:
            entry = pending.pop()
            if entry["class_name"] == "Sequential":
                pending += entry["config"][::-1]
            else:
                flat.append(entry)
        layers = [self.layer(entry, f"layer_{i}", depth + 1) for i, entry in enumerate(flat)]
        if not layers or layers[0].kind != "Merge":
            return chain(layers, None)
        network = Network({}, {}, [], [])
        for entry in layers[0].config.pop("layers"):
            branch = self._keras1_sequential([entry], depth + 1)
            for spec in branch.layers.values():
                _add_layer(network.layers, spec)
            network.calls |= branch.calls
            network.inputs += [s for s in flatten(branch.inputs) if s not in network.inputs]
            network.outputs.append(branch.outputs)
        for spec in layers:
            _append(network, spec)
        return network

    def _functional(self, config: dict[str, Any], depth: int) -> Network:
        entries = config.pop("layers")
        layers: dict[str, LayerSpec] = {}
        for entry in entries:
            spec = self.layer(entry, "layer", depth + 1)
            if layers.setdefault(spec.name, spec) is not spec:
                raise ModelError(f"two layers are named {spec.name}")
        calls = {
            (spec.name, index): _call(node, spec, layers)
            for spec, entry in zip(layers.values(), entries, strict=True)
            for index, node in enumerate(entry.get("inbound_nodes") or ())
        }
        inputs, outputs = (
            _with_slots(decode(config.pop(key)), layers)
            for key in ("input_layers", "output_layers")
        )
        if isinstance(outputs, list) and len(outputs) == 1:
            outputs = outputs[0]
        if self._major == 3:
            return Network(layers, calls, inputs, _renumbering(outputs, layers)(outputs))
        renumber = _renumbering([outputs, [[c.args, c.kwargs] for c in calls.values()]], layers)
        calls = {key: Call(renumber(c.args), renumber(c.kwargs)) for key, c in calls.items()}
        return Network(layers, calls, inputs, renumber(outputs))


def _renumbering(references: Any, layers: dict[str, LayerSpec]) -> Callable[[Any], Any]:
    """Some versions count the building of a nested model as its call 0, which nothing refers to."""
    lowest: dict[str, int] = defaultdict(lambda: 1)
    for slot in flatten(references):
        if isinstance(slot, Slot):
            lowest[slot.layer] = min(lowest[slot.layer], slot.call)

    def renumber(slot: Any) -> Any:
        if not isinstance(slot, Slot) or slot.layer not in layers:
            return slot
        counted = layers[slot.layer].network is not None
        return slot._replace(call=slot.call - lowest[slot.layer]) if counted else slot

    return lambda tree: map_leaves(renumber, tree)


def _call(node: Any, spec: LayerSpec, layers: dict[str, LayerSpec]) -> Call:
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        arguments = rebuilt(decode(node), partial(_as_slot, layers))
        return Call(tuple(arguments["args"]), dict(arguments["kwargs"]))
    kwargs: dict[str, Any] = {}

    def first_argument(item: Any) -> Any:
        match item:
            case [str(layer), int(call), result, *rest] if len(rest) <= 1:
                kwargs.update(_with_slots(rest[0] or {}, layers) if rest else {})
                return result if layer == "_CONSTANT_VALUE" else Slot(layer, call, int(result))
            case [*items]:
                return [first_argument(each) for each in items]
        return {key: first_argument(each) for key, each in item.items()}

    first = first_argument(decode(node))
    if isinstance(first, list) and len(first) == 1 and spec.kind not in _KEEP_INPUT_STRUCTURE:
        first = first[0]
    return Call((first,), kwargs)


def _with_slots(tree: Any, layers: dict[str, LayerSpec]) -> Any:
    def slot(item: Any) -> Slot | None:
        match item:
            case [str(layer), int(call), int(result)] if layer in layers:
                return Slot(layer, call, result)
        return None

    return rebuilt(tree, slot)


def _as_slot(layers: dict[str, LayerSpec], item: Any) -> Slot | None:
    """For a symbolic tensor of Keras 3."""
    match item:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            layer, call, result = history
            if layer in layers and (call, result) == (0, 0):
                layers[layer].output_shape = item["config"].get("shape")
            return Slot(str(layer), int(call), int(result))
    return None


def _is_layer_entry(item: Any) -> bool:
    return (
        isinstance(item, dict) and isinstance(item.get("config"), dict) and "name" in item["config"]
    )


def _reversed(entry: dict[str, Any]) -> dict[str, Any]:
    """The backward half that Bidirectional makes of its layer."""
    copy: dict[str, Any] = rebuilt(entry)
    for part in dicts_in(copy):
        part.pop("shared_object_id", None)
    config = copy["config"]
    config["name"] = f"backward_{config.get('name')}"
    config["go_backwards"] = not config.get("go_backwards")
    return copy
