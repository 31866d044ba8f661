"""A Keras model as plain records, whichever version wrote it and wherever it was stored."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from irgraph.frontends.common.traversal import reachable
from irgraph.frontends.keras.model.releases import Dialect as Dialect
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array

WHOLE = -1
"""In the place of a result's index: all that a layer gives, in its own structure."""


class Weight(NamedTuple):
    """One variable. Its name is empty if the source gives none that identifies it."""

    name: str
    tensor: Tensor

    def rearranged(self, view: Callable[[Array], Array]) -> Weight:
        """The weight through a NumPy view, such as a transpose, still not loaded."""
        stored = self.tensor
        shape = view(np.broadcast_to(0, stored.shape)).shape
        return Weight(self.name, Tensor(stored.dtype, shape, lambda: view(stored.load())))


class Slot(NamedTuple):
    """One result of one call of a layer."""

    layer: str
    call: int
    result: int


@dataclass(frozen=True)
class Call:
    """The arguments of one call: lists, tuples and dicts of `Slot`s and constants."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(eq=False)
class LayerSpec:
    """A layer, a recorded operation or a model."""

    name: str
    kind: str
    """The class's name. That of a `keras.ops` operation starts with "ops."."""
    config: dict[str, Any]
    module: str = ""
    """Where the class was defined, if the source says."""
    weights: list[Weight] = field(default_factory=list)
    """In the order of their creation, without those of `inner` and `network`."""
    inner: dict[str, list[LayerSpec]] = field(default_factory=dict)
    """The layers that are written out in the config, by their key there."""
    network: Network | None = None
    """The layers and connections of a Sequential or functional model."""
    input_shape: Any = None
    """The shape, or shapes, that the layer was built for, if the source says."""
    output_shape: Any = None
    """That of its first result, if the source says what a later layer was given."""
    live: Any = None
    """The Keras object, if the model is live."""

    @property
    def is_custom(self) -> bool:
        """Whether the source says that the class is not Keras's own."""
        package = self.module.partition(".")[0]
        return package not in ("", "keras", "tf_keras", "tensorflow")

    @property
    def children(self) -> list[LayerSpec]:
        if self.network is not None:
            return list(self.network.layers.values())
        return [layer for layers in self.inner.values() for layer in layers]

    def walk(self) -> list[LayerSpec]:
        """This layer and all below it. One that is shared comes once."""
        return reachable([self], lambda spec: spec.children)


@dataclass(eq=False)
class Network:
    """Layers by name, their calls, and `Slot`s in the structure that the model takes and gives."""

    layers: dict[str, LayerSpec]
    calls: dict[tuple[str, int], Call]
    inputs: Any
    outputs: Any


class Optimizer(NamedTuple):
    kind: str
    config: Mapping[str, Any]
    variables: Sequence[Tensor]
    trained: Sequence[Tensor] | None = None
    """The trainable weights in Keras's order, which only a live model can be asked for."""


@dataclass(frozen=True)
class Model:
    """A whole model, and how to speak of it."""

    root: LayerSpec
    dialect: Dialect
    format: str
    location: str
    """The path, or words for a live model."""
    has_weights: bool = True
    optimizer: Optimizer | None = None
    """Only one that keeps moving averages is read."""
