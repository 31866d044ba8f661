"""A TensorFlow model in one form, whichever file or object it came from."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from irgraph.errors import UsageError
from irgraph.frontends.tensorflow.model.nodes import DeclaredShape, Function, TensorName
from irgraph.ir.tensors import Tensor

T = TypeVar("T")

DEFAULT_SIGNATURE = "serving_default"


@dataclass(frozen=True, eq=False)
class Stored:
    """A variable or constant. `name` is the source's name for a weight, and otherwise ""."""

    name: str
    tensor: Tensor


@dataclass(frozen=True)
class Signature:
    """The tensors that go in and come out, by their keys."""

    name: str
    inputs: Mapping[str, TensorName]
    outputs: Mapping[str, TensorName]
    shapes: Mapping[str, DeclaredShape] = field(default_factory=dict)


@dataclass(frozen=True)
class TFModel:
    """A graph with its functions, the values of its variables and its signatures."""

    format: str
    graph: Function
    library: Mapping[str, Function]
    variables: Mapping[str, Stored] = field(default_factory=dict)
    """By the name of the graph's node that stands for them."""
    averages: Mapping[str, Stored] = field(default_factory=dict)
    """The moving averages that the checkpoint holds of them, whether or not they are used."""
    assets: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """By node, the name of the file in the folder `assets` that it stands for."""
    random_functions: tuple[str, ...] = field(default=(), kw_only=True)
    """Those of a SavedModel's functions that draw random numbers themselves."""
    noisy_parts: tuple[str, ...] = field(default=(), kw_only=True)
    """The layers or nodes of a live module that are random in training, and not in its trace."""
    training_argument: str = field(default="", kw_only=True)
    """A live function's `training` argument, if that was traced as a plain value."""
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    signature: Signature | None = None
    """The one that the user chose, or the obvious one."""
    path: Path | None = None
    checkpoint: Path | None = None
    written_by: str = ""
    producer: int = 0
    """The version of the graph format, which frozen files often leave out."""
    updates: Mapping[str, TensorName] = field(default_factory=dict)
    """Once assignments are data flow: by a variable's node, what it holds after a call."""
    varying: frozenset[tuple[str, int]] = frozenset()
    """The axes whose size an assignment changes, each after its variable's node."""

    @property
    def label(self) -> str:
        return f"the {self.format}" if self.path is None else str(self.path)


def choose_signature(signatures: Mapping[str, T], wanted: str | None) -> T | None:
    """None if there is none, or no obvious one."""
    if wanted is not None and wanted not in signatures:
        known = f"choose from {', '.join(signatures)}" if signatures else "the model has none"
        raise UsageError(f"there is no signature {wanted}; {known}")
    only = next(iter(signatures)) if len(signatures) == 1 else DEFAULT_SIGNATURE
    return signatures.get(wanted or only)


def by_key(entries: Mapping[str, T]) -> dict[str, T]:
    """A signature has no order of its own, so its keys are sorted, output_2 before output_10."""

    def padded(key: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(12), key)

    return {key: entries[key] for key in sorted(entries, key=padded)}
