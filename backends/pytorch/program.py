"""A forward pass as a flat list of statements, before its variables have names.

In an expression a variable is a placeholder such as "$12$". No text of the source model ever
enters one, so finding and replacing placeholders is exact.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from irgraph.backends.pytorch.modules import ModuleTree
from irgraph.ir.graph import Origin

PLACEHOLDER = re.compile(r"\$\d+\$")
TENSOR = "Tensor"
Header: TypeAlias = Literal["for", "while", "if", "else"]


class Variable(NamedTuple):
    """The name that a variable would like, and its type annotation."""

    hint: str
    annotation: str


@dataclass(frozen=True)
class Statement:
    """An assignment to `targets`, a bare expression if there are none, a header or a return."""

    targets: tuple[str, ...]
    expression: str
    origin: Origin | None = None
    depth: int = 0
    """How many loops and branches are around it."""
    kind: Literal["plain", "return"] | Header = "plain"

    @property
    def reads(self) -> list[str]:
        return PLACEHOLDER.findall(self.expression)


@dataclass
class Block:
    """The statements of one node, which stay together in the class of a nested model."""

    origin: Origin | None
    scope: tuple[str, ...]
    statements: list[Statement] = field(default_factory=list)


@dataclass
class Program:
    """All that the generated file is made from."""

    tree: ModuleTree
    variables: dict[str, Variable] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    helpers: set[str] = field(default_factory=set)

    def variable(self, hint: str, annotation: str = TENSOR) -> str:
        placeholder = f"${len(self.variables)}$"
        self.variables[placeholder] = Variable(hint, annotation)
        return placeholder
