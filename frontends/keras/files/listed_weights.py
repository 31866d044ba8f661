"""The weights of `.h5` files: one flat list for each layer of the outermost model."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from irgraph.errors import ModelError
from irgraph.frontends.keras.files.hdf5 import Group
from irgraph.frontends.keras.files.weight_counts import own_weight_counts
from irgraph.frontends.keras.model.records import Dialect, LayerSpec, Weight
from irgraph.ir.tensors import Tensor

_MISFIT = "the weights do not fit the architecture"


@dataclass(frozen=True)
class ListedWeights:
    """The lists that are not empty, by the stored name of the layer, in the model's order."""

    lists: dict[str, list[Weight]]

    @classmethod
    def read(cls, group: Group) -> ListedWeights | None:
        layer_names = group.names("layer_names")
        if layer_names is None:
            return None
        lists = {name: read_list(group, name) for name in layer_names}
        # Some versions store the bare "kernel", which identifies nothing.
        uses = Counter(weight.name for weights in lists.values() for weight in weights)
        return cls(
            {
                layer: [
                    w if uses[w.name] == 1 else w._replace(name=f"{layer}/{w.name}") for w in ws
                ]
                for layer, ws in lists.items()
                if ws
            }
        )

    def by_name(self) -> dict[str, Tensor]:
        return {name: tensor for weights in self.lists.values() for name, tensor in weights}

    def bind(self, root: LayerSpec, dialect: Dialect) -> None:
        """Give each layer its weights."""
        binder = _Binder(dialect)
        for spec, weights in zip(self._owners(root, binder), self.lists.values(), strict=True):
            binder.distribute(spec, weights)

    def _owners(self, root: LayerSpec, binder: _Binder) -> list[LayerSpec]:
        """By name where all the names agree, and otherwise by position, as Keras does."""
        named = {spec.name: spec for spec in root.children}
        places = {spec: binder.places(spec) for spec in root.children}
        certain = [spec for spec, found in places.items() if found]
        if named.keys() >= self.lists.keys() >= {spec.name for spec in certain}:
            return [named[name] for name in self.lists]
        possible = [spec for spec, found in places.items() if found != []]
        for owners in (certain, possible):
            if len(owners) == len(self.lists):
                return owners
        raise ModelError(
            f"{_MISFIT}: {len(certain)} layers have weights, but the file has them for "
            f"{len(self.lists)}; give the weights that were saved from this model"
        )


def trainable_places(root: LayerSpec, dialect: Dialect) -> list[tuple[LayerSpec, int]] | None:
    """The layer and position of each trainable variable; None if a custom layer hides them."""
    places = _Binder(dialect).places(root)
    return None if places is None else [(p.owner, p.position) for p in places if p.trainable]


def read_list(root: Group, layer: str) -> list[Weight]:
    group = root.group(layer)
    if group is None:
        raise ModelError(f"the weights of {layer} are missing, so the file is damaged")
    weights = []
    for name in group.names("weight_names") or ():
        tensor = group.find(name)
        if not isinstance(tensor, Tensor):
            raise ModelError(f"the weight {name} is missing, so the file is damaged")
        weights.append(Weight(name, tensor))
    return weights


class _Place(NamedTuple):
    """Where one weight belongs."""

    owner: LayerSpec
    position: int
    trainable: bool


class _Binder:
    """Undoes the flattening: Keras lists all trainable weights of a nested model first."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._places: dict[LayerSpec, list[_Place] | None] = {}

    def places(self, spec: LayerSpec) -> list[_Place] | None:
        """The places of a layer's list, or None if a custom layer makes them unknown."""
        nested = self._nested_places(spec)
        return None if nested is None else _trainable_first(nested)

    def _nested_places(self, spec: LayerSpec) -> list[_Place] | None:
        if spec not in self._places:
            self._places[spec] = self._find_places(spec)
        return self._places[spec]

    def _find_places(self, spec: LayerSpec) -> list[_Place] | None:
        counts = own_weight_counts(spec, self._dialect)
        if counts is None:
            return None
        places = [_Place(spec, index, index < counts[0]) for index in range(sum(counts))]
        for child in spec.children:
            below = self._nested_places(child)
            if below is None:
                return None
            places += below
        places = list(dict.fromkeys(places))
        if spec.config.get("trainable", True):
            return places
        ordered = places if self._dialect.major >= 3 else _trainable_first(places)
        # A model's flag is not final: each of its layers may have been unfrozen afterwards.
        if spec.network is not None and self._dialect.major >= 3:
            return ordered
        return [place._replace(trainable=False) for place in ordered]

    def distribute(self, spec: LayerSpec, weights: list[Weight]) -> None:
        if not spec.children:
            spec.weights = spec.weights or weights
            return
        places = self.places(spec)
        if self._dialect.major >= 3 and not spec.config.get("trainable", True):
            places = self._nested_places(spec)
        fitting = places if places is not None and len(places) == len(weights) else None
        if fitting is None or not _names_agree(fitting, weights):
            if shares := self._shares(spec, weights):
                for child, share in shares.items():
                    self.distribute(child, share)
                return
            if fitting is None:
                raise ModelError(
                    f"{_MISFIT}: the {len(weights)} that are stored for {spec.name} "
                    "cannot be shared out among its layers"
                )
        for place, weight in sorted(
            zip(fitting, weights, strict=True), key=lambda p: p[0].position
        ):
            if len(place.owner.weights) == place.position:
                place.owner.weights.append(weight)

    def _shares(self, spec: LayerSpec, weights: list[Weight]) -> dict[LayerSpec, list[Weight]]:
        """Each child's weights, as far as the structure or their names tell; else nothing."""
        if own_weight_counts(spec, self._dialect) not in ((0, 0), None):
            return {}
        if spec.kind == "Bidirectional":
            half = len(weights) // 2
            return dict(zip(spec.children, (weights[:half], weights[half:]), strict=True))
        below = {layer.name: child for child in spec.children for layer in child.walk()}
        below |= {child.name: child for child in spec.children}
        shares: dict[LayerSpec, list[Weight]] = {}
        for weight in weights:
            owner = next(filter(None, map(below.get, _possible_owners(weight.name))), None)
            if owner is None:
                weighted = [child for child in spec.children if self.places(child) != []]
                return {weighted[0]: weights} if len(weighted) == 1 else {}
            shares.setdefault(owner, []).append(weight)
        return shares


def _possible_owners(name: str) -> list[str]:
    """The layer names in "outer/dense/kernel:0", or in Keras 1's "dense_1_W"."""
    path = name.rpartition("/")[0]
    return [path, *path.split("/")] if path else [name.rsplit("_", cuts)[0] for cuts in (1, 2)]


def _trainable_first(places: list[_Place]) -> list[_Place]:
    return sorted(places, key=lambda place: not place.trainable)


def _names_agree(places: list[_Place], weights: list[Weight]) -> bool:
    """False if weights of one name scope would go to two layers."""
    owners: dict[str, LayerSpec] = {}
    for place, weight in zip(places, weights, strict=True):
        scope = weight.name.rpartition("/")[0]
        if scope and owners.setdefault(scope, place.owner) is not place.owner:
            return False
    return True
