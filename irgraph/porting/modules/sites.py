"""What the two models have in common: layers with weights, and what flows between them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

ACTIVATIONS = frozenset(
    """
    clip elu gelu hard_sigmoid hard_swish leaky_relu log_softmax mish relu selu sigmoid softmax
    softplus swish tanh
    """.split()  # noqa: SIM905
)

Producer: TypeAlias = "Site | int"
"""A layer, or the position of one of the model's inputs."""


@dataclass(frozen=True)
class Flow:
    """Where a tensor comes from: the nearest producers, and the IR's names of the ops since."""

    producers: frozenset[Producer] = frozenset()
    steps: frozenset[str] = frozenset()
    parameters: frozenset[str] = frozenset()
    """Those of the module that these ops read."""

    @classmethod
    def merged(cls, flows: Iterable[Flow]) -> Flow:
        parts = list(flows)
        return cls(
            frozenset(producer for flow in parts for producer in flow.producers),
            frozenset(step for flow in parts for step in flow.steps),
            frozenset(name for flow in parts for name in flow.parameters),
        )

    @classmethod
    def through(cls, step: str, operands: list[Flow]) -> Flow:
        """After an op without weights. The layers before it remember what can tell them apart."""
        for position, flow in enumerate(operands):
            mark = f"concat {position}" if step == "concat" else step
            if step == "concat" or step in ACTIVATIONS:
                for site in flow.sites:
                    site.marks.add(mark)
        merged = cls.merged(operands)
        return replace(merged, steps=merged.steps | {step}) if merged.producers else merged

    @property
    def sites(self) -> list[Site]:
        return [producer for producer in self.producers if isinstance(producer, Site)]


@dataclass(eq=False)
class Site:
    """One call of a layer that has weights."""

    name: str
    kind: str
    """The class in `torch.nn`."""
    shape: tuple[int, ...]
    """That of its main weight, in PyTorch's order."""
    feed: Flow
    settings: Mapping[str, object]
    """What is not in the weights, such as the stride."""
    marks: set[str] = field(default_factory=set, kw_only=True)
    """The activations, places in concatenations and outputs that its result reaches."""

    @property
    def is_convolution(self) -> bool:
        return self.kind in ("Conv1d", "Conv2d", "Conv3d")

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for layers that may hold the same weights, as a convolution and a Linear may."""
        if self.is_convolution or self.kind == "Linear":
            return "Linear", self.shape[0], math.prod(self.shape[1:])
        return "BatchNorm" if self.kind.startswith("BatchNorm") else self.kind, *self.shape

    def fits(self, other: Site) -> bool:
        if self.is_convolution and self.kind == other.kind:
            return self.shape == other.shape
        return self.key == other.key

    def could_hold(self, other: Site) -> bool:
        """Whether the other's outputs may be some of this layer's, as a query's are of a `qkv`."""
        is_plain = self.key[0] == "Linear" and self.settings.get("groups", 1) == 1
        return is_plain and replace(self, shape=(other.shape[0], *self.shape[1:])).fits(other)

    def __str__(self) -> str:
        return f"{self.name} ({self.kind} {list(self.shape)})"


def mark_outputs(flows: Iterable[Flow]) -> None:
    """Nothing but their order tells two heads of one shape apart."""
    for position, flow in enumerate(flows):
        for site in flow.sites:
            site.marks.add(f"output {position}")
