"""Not computing the positions that a later stride skips."""

from dataclasses import replace
from operator import mul
from typing import NamedTuple

from irgraph import Builder, DType, Graph, Node, Op, Pass, Value, ops, rewrite
from irgraph.ir.axes import spatial_axes
from irgraph.passes.speed.costs import is_pointwise


class _Grid(NamedTuple):
    """Every n-th position of each spatial axis, from the first on."""

    layout: str
    steps: tuple[int, ...]


class HoistStrides(Pass):
    """Move the stride of 1x1 convolutions up into the convolutions that feed only them.

    The last block of a ResNet stage then computes a quarter of its positions.
    """

    def run(self, graph: Graph) -> None:
        grids = _worthwhile(graph, _read_grids(graph))
        if not grids:
            return
        sampled: dict[Value, Value] = {}
        for node in list(graph):
            op = node.op
            b = Builder(graph, node, node.origin, relabel=True)
            if node.result in grids:
                sampled[node.result] = b.emit(_on_grid(b, op, grids[node.result], sampled))
            elif isinstance(op, ops.Conv | ops.Pool) and op.x in sampled:
                graph.replace(node.result, _unstrided(b, op, sampled[op.x]))
        rewrite(graph, [])


def _read_grids(graph: Graph) -> dict[Value, _Grid]:
    """The values of which every reader needs only the same coarse grid."""
    grids: dict[Value, _Grid] = {}
    for node in reversed(graph):
        if isinstance(node.op, ops.Conv | ops.Elementwise | ops.ScaleBias):
            wanted = {_grid_read_by(user, node.result, grids) for user in node.result.users}
            grid = wanted.pop() if len(wanted) == 1 else None
            if grid and max(grid.steps) > 1 and _can_follow(node, grid):
                grids[node.result] = grid
    return grids


def _grid_read_by(user: Node, value: Value, grids: dict[Value, _Grid]) -> _Grid | None:
    op, own = user.op, grids.get(user.result) if user.results else None
    if not isinstance(op, ops.Conv | ops.Pool):
        return own if own and _varies(value, own) else None
    if value in op.operands[1:] or not is_pointwise(op):
        return None
    return _Grid(op.layout, tuple(map(mul, op.strides, own.steps)) if own else op.strides)


def _can_follow(node: Node, grid: _Grid) -> bool:
    op, result = node.op, node.result
    if isinstance(op, ops.Conv):
        return op.layout == grid.layout and op.pads != "same" and set(op.dilations) == {1}
    # An operand may have to be sampled by a pool, which every target has only in float32.
    if isinstance(op, ops.ScaleBias):
        return op.axis == grid.layout.index("C") and op.x.dtype is DType.F32
    varying = (value for value in op.operands if _varies(value, grid))
    return all(value.shape == result.shape and value.dtype is DType.F32 for value in varying)


def _varies(value: Value, grid: _Grid) -> bool:
    """False for an operand that is broadcast over all positions."""
    shape = (1,) * (len(grid.layout) - value.rank) + value.shape
    return any(shape[axis] != 1 for axis in spatial_axes(grid.layout))


def _worthwhile(graph: Graph, grids: dict[Value, _Grid]) -> dict[Value, _Grid]:
    """Those values that have a convolution behind them. Elsewhere sampling costs what it saves."""
    kept: dict[Value, _Grid] = {}
    for node in graph:
        if node.result in grids and (
            isinstance(node.op, ops.Conv) or any(value in kept for value in node.op.operands)
        ):
            kept[node.result] = grids[node.result]
    return kept


def _on_grid(b: Builder, op: Op, grid: _Grid, sampled: dict[Value, Value]) -> Op:
    """The op that gives only the grid's positions of this one's result."""
    ones = (1,) * len(grid.steps)

    def sample(value: Value) -> Value:
        if value in sampled or not _varies(value, grid):
            return sampled.get(value, value)
        # Runtimes keep a pool in their fast layout, which they leave for a slice.
        return b.emit(ops.MaxPool(value, layout=grid.layout, kernel=ones, strides=grid.steps))

    if isinstance(op, ops.Conv):
        if op.x in sampled:
            return replace(op, x=sampled[op.x], strides=ones)
        return replace(op, strides=tuple(map(mul, op.strides, grid.steps)))
    return replace(op, x=sample(op.x)) if isinstance(op, ops.ScaleBias) else op.map_operands(sample)


def _unstrided(b: Builder, op: ops.Conv | ops.Pool, x: Value) -> Value:
    if isinstance(op, ops.Pool):
        return x
    return b.emit(replace(op, x=x, strides=(1,) * len(op.strides)))
