"""Made-up inputs can keep a loop running for ever, and no runtime can be interrupted."""

from __future__ import annotations

from collections.abc import Sequence

from irgraph import ops
from irgraph.errors import RunError
from irgraph.ir.evaluation import limited_turns, run
from irgraph.ir.graph import Graph
from irgraph.ir.types import Array
from irgraph.verification.samples import in_unit_interval

_MOST_TURNS = 5000


def loops_end(graph: Graph, sample: Sequence[Array]) -> bool:
    """Whether the IR's own evaluation gets through the While loops."""
    if not any(isinstance(node.op, ops.While) for node in graph.walk()):
        return True
    try:
        with limited_turns(_MOST_TURNS):
            run(graph, sample, {})
    except RunError:
        return False
    return True


def ending_samples(graph: Graph, samples: Sequence[list[Array]]) -> list[list[Array]]:
    """Those on which the loops end, as they are or with their floats between 0 and 1."""
    ending = []
    for sample in samples:
        variants = sample, list(map(in_unit_interval, sample))
        ending += next(([each] for each in variants if loops_end(graph, each)), [])
    if not ending:
        raise RunError(
            f"on seeded inputs a loop fails, or takes more than {_MOST_TURNS} turns; give inputs"
        )
    return ending
