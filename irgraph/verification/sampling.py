"""Outputs that depend on random numbers. Two runs never agree, but their distributions must."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

import numpy as np

from irgraph import ops
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.types import Array
from irgraph.verification.comparison import Difference

RUNS = 200
_WATCHED_ELEMENTS = 1 << 10
_FALSE_ALARMS = 1e-7


def sampled_outputs(graph: Graph) -> list[int]:
    """The positions of the outputs that random numbers can reach."""
    reached: set[Value] = set()
    for node in graph:
        if _draws(node) or not reached.isdisjoint(node.op.operands):
            reached.update(node.results)
    return [index for index, value in enumerate(graph.outputs) if value in reached]


def _draws(node: Node) -> bool:
    inner = (each for region in node.op.regions for each in region.walk())
    return any(isinstance(each.op, ops.Random) for each in (node, *inner))


def draw(
    run: Callable[[], list[Array]], outputs: Collection[int], runs: int = RUNS
) -> dict[int, list[Array]]:
    """By output, each run's shape followed by a spread of its elements."""
    records: dict[int, list[Array]] = {index: [] for index in outputs}
    for _ in range(runs):
        results = run()
        for index, rows in records.items():
            y = results[index]
            watched = y.ravel()[:: max(-(-y.size // _WATCHED_ELEMENTS), 1)]
            if y.dtype.kind not in "biuf":
                watched = np.array([hash(text) % (1 << 20) for text in watched])
            rows.append(np.concatenate([y.shape, watched], dtype=np.float64))
    return records


def is_constant(records: dict[int, list[Array]]) -> bool:
    return all(np.array_equal(row, rows[0]) for rows in records.values() for row in rows)


def compare_draws(found: list[Array], expected: list[Array], tolerance: float) -> Difference:
    """The Kolmogorov-Smirnov test of each element, and of each run's level and spread."""
    width = max(map(len, (*found, *expected)))
    table = np.stack([np.pad(row, (0, width - len(row))) for row in (*found, *expected)])
    with np.errstate(all="ignore"):
        slack = tolerance * np.median(np.abs(table[np.isfinite(table)])) if width else 0
        table = np.nan_to_num(table, nan=np.inf).clip(-1e100, 1e100)
        deviations = table - np.median(table, 0)
        scores = np.tanh(deviations / (np.abs(deviations).mean(0) + 100 * slack + 1e-30))
    summaries = np.stack([scores.sum(1), np.abs(scores).sum(1)], 1) / max(width, 1)
    # The share of runs by which two samples of one distribution may lag, but for a false alarm.
    lag = math.ceil(RUNS * math.sqrt(math.log(2 * (width + 2) / _FALSE_ALARMS) / RUNS))
    for columns, margin in ((table, slack + tolerance * np.abs(table).min(0)), (summaries, 0.01)):
        ours, theirs = np.sort(columns[:RUNS], 0), np.sort(columns[RUNS:], 0)
        lead = np.maximum(ours[:-lag] - theirs[lag:], theirs[:-lag] - ours[lag:])
        if (lead > margin).any():
            return Difference(math.inf, f"another distribution, over {RUNS} runs")
    return Difference(0, f"the same distribution, over {RUNS} runs")
