"""TensorFlow's nodes and functions as plain records, free of protobuf."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from irgraph.ir.tensors import Tensor

DeclaredShape: TypeAlias = tuple[int | None, ...] | None
"""None for an unknown size, and in place of the whole for an unknown rank."""

CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
RANDOM_OP = re.compile(r"(Stateless)?(Random(Uniform|(Standard)?Normal)|TruncatedNormal)(V2)?")
VARIABLE_OPS = frozenset({"Variable", "VariableV2", "VarHandleOp"})


@dataclass(frozen=True)
class ForeignType:
    """An element type that the IR lacks, such as "variant" or "complex64", or a tensor of one."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class ComplexNumbers(ForeignType):
    """A complex constant, with the real and imaginary parts on an extra last axis."""

    pairs: Tensor


class TensorName(NamedTuple):
    """One result of a node."""

    node: str
    port: int = 0

    @classmethod
    def parse(cls, text: str) -> TensorName:
        """From "node:1", or from "node" for the first result."""
        node, _, port = text.rpartition(":")
        return cls(node, int(port)) if node and port.isdecimal() and len(port) < 10 else cls(text)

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
    attributes: Mapping[str, Any] = field(default_factory=dict)
    controls: tuple[str, ...] = ()
    """The nodes that run before this one without handing it data."""

    @property
    def sources(self) -> list[str]:
        """The nodes that must run first."""
        return [*self.controls, *(tensor.node for tensor in self.inputs)]

    def __str__(self) -> str:
        return f"{self.name} ({self.op})"


@dataclass(frozen=True, eq=False)
class Function:
    """The nodes of a function, or of the graph itself. Each argument is an `_Arg` node."""

    name: str
    nodes: Mapping[str, TFNode]
    returns: tuple[TensorName, ...] = ()

    def source_of(self, tensor: TensorName) -> TensorName:
        """The tensor behind a chain of Identity nodes."""
        for _ in self.nodes:
            node = self.nodes.get(tensor.node)
            if node is None or node.op not in ("Identity", "RefIdentity") or not node.inputs:
                break
            tensor = node.inputs[0]
        return tensor

    def op_of(self, name: str) -> str:
        """A node's op, or "" if there is no such node."""
        return self.nodes[name].op if name in self.nodes else ""

    @cached_property
    def readers(self) -> Mapping[str, list[TFNode]]:
        """For each node whose data is read, the nodes that read it."""
        readers: dict[str, list[TFNode]] = {}
        for node in self.nodes.values():
            for name in dict.fromkeys(tensor.node for tensor in node.inputs):
                readers.setdefault(name, []).append(node)
        return readers


class Draw(NamedTuple):
    """A random node that only training runs. Its layer is the nodes whose names have `prefix`."""

    path: str
    layer: str
    function: Function
    prefix: str
