"""The size and cost of a graph after each pass."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from irgraph import ops
from irgraph.dump.stages import Stage
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Graph, Node
from irgraph.transform.specialising import is_batch

_NOMINAL_SIZE = 224
"""What a free size other than the batch counts as."""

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
            dims.substitute(flops(graph), sizes),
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


def flops(graph: Graph) -> Dim:
    """A multiply-add counts as two, moving data as none, and any other op as one an element."""
    total: Dim = 0
    for node in graph:
        total += _node_flops(node)
    return total


def _node_flops(node: Node) -> Dim:
    op, size = node.op, node.result.type.size
    match op:
        case ops.Conv():
            return 2 * size * math.prod(op.kernel) * op.weight_size("I")
        case ops.ConvTranspose():
            return 2 * op.x.type.size * math.prod(op.kernel) * op.weight_size("O")
        case ops.Dense() | ops.MatMul():
            return 2 * size * op.x.shape[-1]
        case ops.Einsum():
            terms = zip(op.equation.partition("->")[0].split(","), op.values, strict=True)
            extents = {c: n for term, v in terms for c, n in zip(term, v.shape, strict=True)}
            return len(op.values) * dims.product(extents.values())
        case ops.Recurrent():
            weights = op.weight.type.size + op.recurrent_weight.type.size
            return 2 * dims.product(op.x.shape[:2]) * weights
        case ops.Scan():
            return op.sequences[0].shape[0] * flops(op.body)
        case ops.Pool():
            return size * math.prod(op.kernel)
        case ops.Reduce() | ops.ArgReduce():
            return op.x.type.size
        case ops.Movement() | ops.Pad() | ops.Gather() | ops.Dropout():
            return 0
    return size if op.operands else 0


def _nominal_sizes(graph: Graph) -> dict[str, int]:
    return {
        name: 1 if is_batch(value, axis) else _NOMINAL_SIZE
        for name, (value, axis) in graph.symbol_sources().items()
    }
