"""TensorFlow's nodes and functions as plain records, free of protobuf."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

DeclaredShape: TypeAlias = tuple[int | None, ...] | None
"""None for an unknown size, and in place of the whole for an unknown rank."""


@dataclass(frozen=True)
class ForeignType:
    """An element type that the IR lacks, such as "string" or "complex64", or a tensor of one."""

    name: str

    def __str__(self) -> str:
        return self.name


class TensorName(NamedTuple):
    """One result of a node."""

    node: str
    port: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


@dataclass(frozen=True, eq=False, slots=True)
class TFNode:
    """One node of a graph or function.

    `attributes` has only what the file has; TensorFlow strips those that equal their default.

    | In the file | Here |
    |---|---|
    | int, float, bool, string | `int`, `float`, `bool`, `str` |
    | type | `DType` or `ForeignType`; a reference type is its base type |
    | shape | `DeclaredShape` |
    | tensor | a lazy `Tensor`, or `ForeignType` |
    | function | its name |
    | list | a tuple of these |
    """

    name: str
    op: str
    inputs: tuple[TensorName, ...] = ()
    """The data inputs. Control inputs only order side effects, which inference has none of."""
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name} ({self.op})"
