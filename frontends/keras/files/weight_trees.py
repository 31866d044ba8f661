"""The weights of `.keras` and `.weights.h5` files, stored by the attributes that hold them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from irgraph.errors import ModelError
from irgraph.frontends.keras.model.records import Dialect, LayerSpec, Weight
from irgraph.ir.tensors import Tensor

# Keras 2.13 and 2.14 reach a model's layers through the second of these.
_LAYER_LISTS = ("layers", "_layer_checkpoint_dependencies")
_OWN_NAMES = {"group_query_attention": "grouped_query_attention"}
_TRAINING_STATE = ("metrics", "optimizer")
# Sublayers are stored by name, but converters take weights in the order of creation.
_CREATION_ORDER = ("query_dense", "key_dense", "gate_dense", "value_dense", "output_dense")


def is_variable(path: str) -> bool:
    """Whether a path in the HDF5 file is that of a weight, and not of training state."""
    parts = _parts(path)
    return parts[-2:-1] == ["vars"] and parts[0] not in _TRAINING_STATE


def _parts(path: str) -> list[str]:
    # tf_keras on Windows joins the names of groups with backslashes.
    return path.replace("\\", "/").split("/")


@dataclass
class _Branch:
    variables: dict[str, Tensor] = field(default_factory=dict)
    branches: dict[str, _Branch] = field(default_factory=dict)

    def own_weights(self) -> list[Weight]:
        keys = sorted(self.variables, key=_naturally)
        return [Weight("", self.variables[key]) for key in keys]

    def all_weights(self, skip: tuple[str, ...] = ()) -> Iterator[Weight]:
        yield from self.own_weights()
        for name in sorted(self.branches, key=_sublayer_order):
            if name not in skip and "seed_generator" not in name:
                yield from self.branches[name].all_weights()


class WeightTree:
    """`vocabularies` are the assets of lookup layers, by the layers' paths."""

    def __init__(
        self, tensors: Mapping[str, Tensor], vocabularies: Mapping[str, list[str]] | None = None
    ) -> None:
        self._tensors = {"/".join(_parts(path)): tensor for path, tensor in tensors.items()}
        self._vocabularies = vocabularies or {}
        self._root = _Branch()
        self._bound: set[LayerSpec] = set()
        self._namesakes: dict[tuple[str, str], list[LayerSpec]] = defaultdict(list)
        for path, tensor in self._tensors.items():
            *names, _, key = path.split("/")
            branch = self._root
            for name in names:
                branch = branch.branches.setdefault(name, _Branch())
            branch.variables[key] = tensor

    def by_name(self) -> dict[str, Tensor]:
        return {path: self._tensors[path] for path in sorted(self._tensors, key=_naturally)}

    def bind(self, root: LayerSpec, dialect: Dialect) -> None:
        """Give each layer its weights."""
        self._bind(root, self._root, "", dialect)

    def _bind(self, spec: LayerSpec, branch: _Branch, path: str, dialect: Dialect) -> None:
        # A shared layer is stored only where it is first met.
        if spec in self._bound:
            return
        self._bound.add(spec)
        self._namesakes[spec.name, spec.kind].append(spec)
        if path in self._vocabularies:
            spec.config["vocabulary"] = self._vocabularies[path]
        attributes = _attributes(spec, branch)
        if spec.network is None:
            spec.weights = list(branch.all_weights(skip=(*_TRAINING_STATE, *attributes)))
        for attribute, layers in attributes.items():
            below, place = branch.branches.get(attribute, _Branch()), f"{path}/{attribute}"
            if isinstance(layers, LayerSpec):
                self._bind(layers, below, place, dialect)
            else:
                self._bind_list(layers, below, place, dialect)

    def _twin(self, spec: LayerSpec) -> LayerSpec | None:
        """A layer that two models share is not always marked so, but has one name in both."""
        earlier = self._namesakes[spec.name, spec.kind]
        return earlier[0] if len(earlier) == 1 else None

    def _bind_list(
        self, layers: list[LayerSpec], branch: _Branch, path: str, dialect: Dialect
    ) -> None:
        """The key is not a layer's name, but its class with a counter."""
        unclaimed = dict(branch.branches)
        by_class: dict[str, list[LayerSpec]] = defaultdict(list)
        for spec in layers:
            if not spec.kind.startswith("ops."):
                base = _snake_case(spec.kind.rpartition(">")[2])
                # The class's own name, under which it is stored, is not always the public one.
                by_class[_OWN_NAMES[base] if _OWN_NAMES.get(base) in unclaimed else base].append(
                    spec
                )
        keys: dict[LayerSpec, str] = {}
        for base, specs in by_class.items():
            names = [base, *(f"{base}_{number}" for number in range(1, len(specs)))]
            if dialect.major < 3:
                # It does not count a layer that it has stored before.
                specs = [spec for spec in specs if spec not in self._bound]
                twins = [spec for spec in specs if self._twin(spec)]
                if len(specs) - len(twins) == sum(name in unclaimed for name in names):
                    specs = [spec for spec in specs if not self._twin(spec)]
            keys.update(zip(specs, names, strict=False))
        for spec in layers:
            key = keys.get(spec, "")
            is_stored = key in unclaimed or f"{path}/{key}" in self._vocabularies
            if not is_stored and (twin := self._twin(spec)):
                for copy, original in zip(spec.walk(), twin.walk(), strict=False):
                    copy.weights = original.weights
            else:
                self._bind(spec, unclaimed.pop(key, _Branch()), f"{path}/{key}", dialect)
        for key, stray in unclaimed.items():
            if any(stray.all_weights()):
                raise ModelError(
                    f"the weights do not fit the architecture: no layer takes those of {path}/{key}"
                )


def _attributes(spec: LayerSpec, branch: _Branch) -> dict[str, LayerSpec | list[LayerSpec]]:
    """The layers below one, by the attribute under which they are stored."""
    if spec.network is not None:
        stored = next((name for name in _LAYER_LISTS if name in branch.branches), "layers")
        return {stored: spec.children}
    attributes: dict[str, LayerSpec | list[LayerSpec]] = {}
    for key, layers in spec.inner.items():
        if key == "layers":
            stored = "_pipeline_layers" if "_pipeline_layers" in branch.branches else key
            attributes[stored] = layers
        elif key == "cells":
            attributes[key] = layers
        else:
            is_forward = key == "layer" and spec.kind == "Bidirectional"
            attributes["forward_layer" if is_forward else key] = layers[0]
    return attributes


def _snake_case(name: str) -> str:
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", name))
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", words).lower()


def _naturally(name: str) -> list[tuple[int, str]]:
    return [(len(part) if part.isdecimal() else 0, part) for part in re.split(r"(\d+)", name)]


def _sublayer_order(name: str) -> tuple[int, list[tuple[int, str]]]:
    bare = name.lstrip("_")
    return _CREATION_ORDER.index(bare) if bare in _CREATION_ORDER else -1, _naturally(bare)
