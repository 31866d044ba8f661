"""From a live Keras 3 or tf_keras model to layer records. The model is only read."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from irgraph.errors import ModelError, UnsupportedError
from irgraph.frontends.keras.model.architecture import INNER_KEYS, chain, operation_kind
from irgraph.frontends.keras.model.config import decode
from irgraph.frontends.keras.model.records import (
    Call,
    Dialect,
    LayerSpec,
    Model,
    Network,
    Optimizer,
    Slot,
    Weight,
)
from irgraph.frontends.keras.model.trees import flatten
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType

_LOOKUPS = ("IntegerLookup", "StringLookup", "TextVectorization")

# As files have them. The order of a live layer's weights depends on whether it was loaded.
_QUANTISED_ORDER = (
    *("_kernel", "bias", "kernel_scale", "kernel_zero"),
    *("_embeddings", "embeddings_scale", "embeddings_zero", "g_idx"),
    *("reverse_embeddings", "reverse_embeddings_scale", "reverse_embeddings_zero"),
)

# The attribute that holds an inner layer, where it is not named like the config key.
_ATTRIBUTES = {("Bidirectional", "layer"): "forward_layer"}


def read_live_model(model: Any) -> Model | None:
    """None for a subclassed model, whose structure is in its code."""
    if _model_kind(model) is None:
        return None
    base = next(c for c in reversed(type(model).__mro__) if c.__name__ == "Model")
    keras = sys.modules[base.__module__.partition(".")[0]]
    release = str(keras.__version__)
    major = 3 if release.startswith("3.") else 2
    dialect = Dialect(major, release, keras.backend.backend() if major == 3 else "tensorflow")
    if not model.built:
        raise ModelError(f"the model {model.name} has no weights yet; call it once, or build it")
    dialect.warn_if_newer()
    reader, location = _Reader(keras, major), f"the model {model.name}"
    root, optimizer = reader.layer(model), reader.optimizer(model)
    return Model(root, dialect, "live Keras model", location, optimizer=optimizer)


def inner_layers(layer: Any, kind: str, key: str) -> list[Any]:
    """The live layers that a wrapper's config holds under a key."""
    inner = getattr(layer, _ATTRIBUTES.get((kind, key), key))
    return list(inner) if isinstance(inner, list | tuple) else [inner]


def _model_kind(layer: Any) -> str | None:
    """The class whose `call` runs, if that is a Sequential or functional model's."""
    owner = next((c for c in type(layer).__mro__ if "call" in vars(c)), object)
    is_own = not LayerSpec("", "", {}, owner.__module__).is_custom
    return owner.__name__ if is_own and owner.__name__ in ("Sequential", "Functional") else None


class _Reader:
    def __init__(self, keras: Any, major: int) -> None:
        self._keras = keras
        self._major = major
        self._specs: dict[int, LayerSpec] = {}
        self._snapshots: dict[int, Tensor] = {}

    def layer(self, layer: Any) -> LayerSpec:
        if id(layer) not in self._specs:
            self._specs[id(layer)] = self._read_layer(layer)
        return self._specs[id(layer)]

    def optimizer(self, model: Any) -> Optimizer | None:
        optimizer = getattr(model, "optimizer", None)
        inner: Any = getattr(optimizer, "inner_optimizer", optimizer)
        if not getattr(inner, "use_ema", False):
            return None
        variables = list(map(self._snapshot, inner.variables))
        trained = list(map(self._snapshot, model.trainable_variables))
        return Optimizer(type(inner).__name__, inner.get_config(), variables, trained)

    def _read_layer(self, layer: Any) -> LayerSpec:
        if kind := _model_kind(layer):
            network = self._sequential(layer) if kind == "Sequential" else self._functional(layer)
            return LayerSpec(layer.name, kind, {}, network=network, live=layer)
        module = type(layer).__module__
        spec = LayerSpec(
            layer.name, operation_kind(type(layer).__name__, module), {}, module, live=layer
        )
        spec.config = self._config(spec)
        for key in () if spec.is_custom else INNER_KEYS.get(spec.kind, ()):
            spec.inner[key] = list(map(self.layer, inner_layers(layer, spec.kind, key)))
        activation = getattr(layer, "activation", None)
        if not spec.is_custom and isinstance(activation, self._keras.layers.Layer):
            spec.inner["activation"] = [self.layer(activation)]
        spec.weights = [Weight("", tensor) for tensor in self._own_weights(spec)]
        return spec

    def _config(self, spec: LayerSpec) -> dict[str, Any]:
        layer = spec.live
        try:
            config = dict(layer.get_config())
        except Exception as error:
            # A class that cannot describe itself may still have a converter, or be traced.
            if not (spec.is_custom or spec.kind == "Lambda" or spec.kind in INNER_KEYS):
                raise UnsupportedError(
                    f"{layer.name} cannot give its config: {error}; mend its get_config"
                ) from error
            config = {"dtype": layer.dtype_policy.name}
        if isinstance(policies := getattr(layer, "dtype_policy", None), Mapping):
            # All layers of a quantised KerasHub model share one map.
            config["dtype"] = self._keras.dtype_policies.serialize(policies[layer.path or ""])
        if spec.kind in ("Attention", "AdditiveAttention") and getattr(layer, "causal", False):
            config["causal"] = True
        if spec.kind in _LOOKUPS:
            config["vocabulary"] = layer.get_vocabulary()
        return dict(decode(self._plain(config)))

    def _own_weights(self, spec: LayerSpec) -> list[Tensor]:
        layer = spec.live
        if spec.kind == "ops.Bincount":  # Its `weights` is an argument.
            return []
        if spec.kind in _LOOKUPS:
            lookup = getattr(layer, "_lookup_layer", layer)
            scaled = lookup.output_mode == "tf_idf"
            return [Tensor.of(self._array(lookup.idf_weights_const))] if scaled else []
        inner = {id(weight) for child in spec.children for weight in child.live.weights}
        own = [weight for weight in getattr(layer, "weights", ()) if id(weight) not in inner]
        if getattr(layer, "quantization_mode", None) in ("int8", "int4") and not spec.is_custom:
            ranks = {id(getattr(layer, name, None)): at for at, name in enumerate(_QUANTISED_ORDER)}
            own.sort(key=lambda weight: ranks.get(id(weight), len(_QUANTISED_ORDER)))
        merged = {} if spec.is_custom or not own else self._merged_with_lora(layer)
        tensors = [
            t for w in own for t in (merged[id(w)] if id(w) in merged else [self._snapshot(w)])
        ]
        if spec.kind == "Normalization" and not spec.is_custom and own:
            # The layer computes with copies, which assigning to its weights does not update.
            used = (
                self._array(value).reshape(own[0].shape) for value in (layer.mean, layer.variance)
            )
            tensors[:2] = map(Tensor.of, used)
        return tensors

    def _merged_with_lora(self, layer: Any) -> dict[int, list[Tensor]]:
        """What stands for each variable of a part with LoRA: for its first, all that it saves."""
        merged: dict[int, list[Tensor]] = {}
        for part in layer._flatten_layers():
            if getattr(part, "lora_enabled", False):
                saved: dict[str, Any] = {}
                part.save_own_variables(saved)
                merged |= {id(weight): [] for weight in part.weights}
                merged[id(part.weights[0])] = [Tensor.of(self._array(v)) for v in saved.values()]
        return merged

    def _snapshot(self, variable: Any) -> Tensor:
        if id(variable) not in self._snapshots:
            array = self._array(variable)
            is_known = array.dtype.kind in "biuf" or array.dtype.name == DType.BF16.value
            # Any other type is refused later, by the name of its layer.
            numeric = array if is_known else np.zeros(array.shape, np.float32)
            self._snapshots[id(variable)] = Tensor.of(numeric)
        return self._snapshots[id(variable)]

    def _array(self, tensor: Any) -> Any:
        if self._major == 3:
            return np.array(self._keras.ops.convert_to_numpy(tensor))
        return np.array(
            tensor.numpy() if hasattr(tensor, "numpy") else self._keras.backend.get_value(tensor)
        )

    def _sequential(self, model: Any) -> Network:
        layers = list(map(self.layer, model.layers))
        try:
            entry = [self.layer(model.inputs[0]._keras_history[0])]
        except (AttributeError, IndexError, TypeError, ValueError):
            entry = []
        return chain(entry + layers, None)

    def _functional(self, model: Any) -> Network:
        """Walk back from the outputs, since a layer also has the calls that other models make."""
        inputs, outputs = (
            (model._inputs_struct, model._outputs_struct)
            if self._major == 3
            else (model._nested_inputs, model._nested_outputs)
        )
        network = Network({}, {}, None, None)
        pending: list[tuple[Any, int]] = []
        entries: dict[Slot, Slot] = {}

        def slot_of(tensor: Any) -> Slot:
            layer, call, result = tensor._keras_history
            slot = Slot(layer.name, call, result)
            if slot not in entries:
                pending.append((layer, call))
            return entries.get(slot, slot)

        def entry_of(tensor: Any) -> Slot:
            layer, call, result = tensor._keras_history
            spec = self.layer(layer)
            if spec.kind != "InputLayer":
                config = {"batch_shape": tuple(tensor.shape), "dtype": self._plain(tensor.dtype)}
                spec = LayerSpec(f"{layer.name}_{call}_{result}", "InputLayer", config)
            network.layers[spec.name] = spec
            return entries.setdefault(Slot(layer.name, call, result), Slot(spec.name, 0, 0))

        network.inputs = self._plain(inputs, entry_of)
        network.outputs = self._plain(outputs, slot_of)
        if isinstance(network.outputs, list) and len(flatten(network.outputs)) == 1:
            network.outputs = network.outputs[0]
        while pending:
            layer, call = pending.pop()
            if (layer.name, call) not in network.calls:
                network.layers[layer.name] = self.layer(layer)
                args, kwargs = self._plain(self._arguments(layer, call), slot_of)
                network.calls[layer.name, call] = Call(tuple(args), kwargs)
        return network

    def _arguments(self, layer: Any, call: int) -> tuple[Any, Any]:
        node = layer._inbound_nodes[call]
        if self._major == 3:
            return node.arguments.args, node.arguments.kwargs
        # As a file has them: the first argument alone, and the others by name.
        first, args, kwargs = layer._call_spec.split_out_first_arg(node.call_args, node.call_kwargs)
        names = layer._call_spec.arg_names[1:]
        return (first, *args[len(names) :]), dict(zip(names, args, strict=False)) | kwargs

    def _plain(self, item: Any, symbolic: Any = None) -> Any:
        """Keras's containers, shapes, dtypes and tensors as those of Python and NumPy."""
        kind = type(item).__name__
        if symbolic is not None and kind.endswith("KerasTensor"):
            return symbolic(item)
        if isinstance(item, Mapping):
            return {key: self._plain(each, symbolic) for key, each in item.items()}
        if isinstance(item, list | tuple) or kind == "TensorShape":
            items = [self._plain(each, symbolic) for each in item]
            return items if isinstance(item, list) else tuple(items)
        if isinstance(item, slice):
            return slice(*self._plain((item.start, item.stop, item.step), symbolic))
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, np.dtype) or kind == "DType":
            return item.name
        if hasattr(item, "__array__") and hasattr(item, "dtype") and not isinstance(item, type):
            return np.array(item) if isinstance(item, np.ndarray) else self._array(item)
        return item
