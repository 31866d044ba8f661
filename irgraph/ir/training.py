"""What a graph, which describes inference, remembers of how its source trains."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Training:
    """A frontend fills this in, and a target that can be trained reads it."""

    fixed: set[str] = field(default_factory=set)
    """The names of constants that look like weights but are never learned."""
    lost: dict[str, dict[str, None]] = field(default_factory=dict)
    """For each kind of thing that the graph leaves out, the layers that have it."""

    def lose(self, what: str, layer: str) -> None:
        self.lost.setdefault(what, {})[layer] = None
