"""The size and cost of a graph after each pass."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from irgraph import ops
from irgraph.dump.stages import Stage
from irgraph.ir import dims
from irgraph.ir.graph import Graph
from irgraph.transform.specialising import is_batch

_HEADINGS = ("pass", "nodes", "transposes", "FLOPs", "weight bytes", "ms")


def statistics_lines(stages: Iterable[Stage]) -> Iterator[str]:
    rows: list[tuple[str, ...]] = [_HEADINGS]
    sizes: dict[str, int] = {}
    for stage in stages:
        graph = stage.graph
        sizes = _nominal_sizes(graph) | sizes
        weights = {node.op.data for node in graph.walk() if isinstance(node.op, ops.Constant)}
        counts = (
            sum(1 for node in graph.walk() if not isinstance(node.op, ops.Constant)),
            graph.count_ops()[ops.Transpose.mnemonic],
            dims.substitute(sum(node.op.flops() for node in graph), sizes),
            sum(tensor.nbytes for tensor in weights),
        )
        milliseconds = "" if stage.seconds is None else f"{stage.seconds * 1000:.1f}"
        cells = (f"{count:,}" if isinstance(count, int) else "?" for count in counts)
        rows.append((stage.name, *cells, milliseconds))
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *figures in rows:
        yield "  ".join([name.ljust(name_width), *map(str.rjust, figures, widths)]).rstrip()
    if sizes:
        yield f"FLOPs are for {', '.join(f'{name}={size}' for name, size in sizes.items())}"


def _nominal_sizes(graph: Graph) -> dict[str, int]:
    return {
        name: 1 if is_batch(value, axis) else dims.typical(dims.symbol(name))
        for name, (value, axis) in graph.symbol_sources().items()
    }
