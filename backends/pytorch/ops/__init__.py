"""How each op is written in PyTorch. Importing the modules fills `SPELLINGS`."""

from __future__ import annotations

from irgraph.backends.pytorch.emitter import SPELLINGS, Emitter
from irgraph.backends.pytorch.ops import arithmetic, movement, networks, sequences
from irgraph.backends.pytorch.program import Program
from irgraph.ir.graph import Graph

__all__ = ["SPELLINGS", "arithmetic", "movement", "networks", "sequences", "translate"]


def translate(graph: Graph) -> Program:
    """The statements and the modules for a graph with no objection left."""
    return Emitter(graph).program
