"""Where Quantize and Dequantize stand among the ops that only move data.

While a graph is optimised they stand in pairs, and data moves as floats, so that the other passes
find their patterns. In the end each stands next to its layer, and data moves as levels, since
runtimes take Dequantize, a layer and Quantize in a row for one integer kernel.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from irgraph import (
    Builder,
    DType,
    Graph,
    Op,
    Pass,
    RewritePass,
    Rewriter,
    RuleFunction,
    Value,
    ops,
    rewrite,
    rule,
)
from irgraph.passes.movement import merge_reshapes, merge_transposes
from irgraph.passes.quantization.grids import Grid, copied_operands

_SEARCHED_VALUES = 32
SIGN_OFFSET = 128


@rule
def round_once(op: ops.Requantize | ops.QuantizeMean, b: Rewriter) -> Value:
    """Round to the nearest level as the target's integer kernels do, not as the source's did."""
    return b.emit(ops.Quantize(op.x, op.scale, op.zero_point, op.axis))


class MergeQuantization(RewritePass):
    """Drop the rounding of numbers that were only moved since they were last rounded."""

    def rules(self) -> Iterable[RuleFunction]:
        return _dequantize_before_moving, _drop_idle_pair, _multiply_levels


def _multiply_levels(op: ops.Cast, b: Rewriter) -> Value | None:
    """Keras multiplies int8 matrices as int32, which targets do slowly or not at all."""

    def real(value: Value, depth: int = _SEARCHED_VALUES) -> Value | None:
        stored = value.producer(ops.Constant)
        source = stored.data.formula if stored else value.producer(Op)
        if isinstance(source, ops.Cast) and source.x.dtype is DType.I8:
            levels = source.x.producer(ops.Constant)
            return Grid(1, 0, DType.I8).dequantize(b, b.emit(levels) if levels else source.x)
        if not (depth > 0 and isinstance(source, ops.Rearrangement | ops.MatMul | ops.Einsum)):
            return None
        operands = {each: real(each, depth // len(source.operands) - 1) for each in source.operands}
        found = {each: twin for each, twin in operands.items() if twin}
        return b.emit(source.map_operands(found.__getitem__)) if found == operands else None

    return real(op.x) if (op.x.dtype, op.dtype) == (DType.I32, DType.F32) else None


def _dequantize_before_moving(op: ops.Dequantize, b: Rewriter) -> Value | None:
    grid, move = Grid.of(op), op.x.sole_producer(Op)
    if grid and isinstance(move, ops.Pad) and (move.mode != "constant" or move.value == grid.zero):
        return b.emit(replace(move, x=grid.dequantize(b, move.x), value=0.0))
    if grid and isinstance(move, ops.Movement):
        return b.emit(move.map_operands(lambda levels: grid.dequantize(b, levels)))
    return None


def _drop_idle_pair(op: ops.Dequantize, b: Rewriter) -> Value | None:
    grid, quantize = Grid.of(op), op.x.producer(ops.Quantize)
    if not (grid and quantize and Grid.of(quantize) == grid):
        return None
    pending = [quantize.x]
    for value in islice(pending, _SEARCHED_VALUES):
        if Grid.behind(value) != grid:
            if not (sources := copied_operands(value.producer(Op))):
                return None
            pending += sources
    return quantize.x if len(pending) <= _SEARCHED_VALUES else None


class PlaceQuantization(Pass):
    """Put each Quantize and Dequantize next to its layer, with unsigned levels between layers."""

    def run(self, graph: Graph) -> None:
        if not any(isinstance(node.op, ops.Quantize | ops.Dequantize) for node in graph.walk()):
            return
        _make_unsigned(graph)
        own = _move_levels, _look_up_levels, _quantize_before_moving, _keep_levels, _drop_clip
        rewrite(graph, [*own, merge_transposes, merge_reshapes])
        rewrite(graph, [_shield_float_layer, _shield_float_pool])


def _make_unsigned(graph: Graph) -> None:
    """The integer kernels for x86 take uint8 activations. The boundary keeps its types."""
    twins: dict[tuple[Value, Grid], Value] = {}
    for node in list(graph):
        for region in node.op.regions:
            _make_unsigned(region)
        op, grid = node.op, Grid.of(node.op)
        if not (grid and grid.dtype is DType.I8 and isinstance(op, ops.Quantize | ops.Dequantize)):
            continue
        if ops.all_constant(op.x):
            continue
        b = Builder(graph, node, node.origin)
        unsigned = Grid(grid.scale, grid.zero + SIGN_OFFSET)
        if isinstance(op, ops.Quantize):
            twins[node.result, grid] = rounded = unsigned.round(b, op.x)
            graph.set_op(node, replace(op, x=rounded))
        else:
            if (op.x, grid) not in twins:
                twins[op.x, grid] = unsigned.round(b, b.emit(op))
            graph.replace(node.result, twins[op.x, grid])


def _move_levels(op: ops.Copying, b: Rewriter) -> Value | None:
    sources = copied_operands(op)
    grids = {Grid.behind(value) for value in sources}
    if len(grids) != 1 or (grid := grids.pop()) is None or grid.dtype.bits != 8:
        return None
    levels = {value: inner.x for value in sources if (inner := value.producer(ops.Dequantize))}
    moved = op.map_operands(lambda value: levels.get(value, value))
    if ops.all_constant(*moved.operands):
        return None
    if isinstance(moved, ops.Pad) and moved.mode == "constant":
        moved = replace(moved, value=grid.zero)
    return grid.dequantize(b, b.emit(moved))


def _look_up_levels(op: ops.Gather, b: Rewriter) -> Value | None:
    """Dequantise the rows that are looked up, and not the whole table."""
    table = op.x.producer(ops.Dequantize)
    if table is None or table.axis is None or ops.all_constant(op.indices):
        return None

    def beside_rows(vector: Value, axis: int) -> Value:
        spread = b.reshape(vector, [-1 if at == axis else 1 for at in range(op.x.rank)])
        if axis == op.axis:
            return b.emit(replace(op, x=spread))
        ones = (1,) * op.indices.rank
        return b.reshape(spread, spread.shape[: op.axis] + ones + spread.shape[op.axis + 1 :])

    rows = b.cast(b.emit(replace(op, x=table.x)), DType.F32)
    zeros = ops.constant_array(table.zero_point)
    if zeros is None or zeros.any():
        rows = b.sub(rows, beside_rows(b.cast(table.zero_point, DType.F32), table.axis))
    return b.mul(rows, beside_rows(table.scale, table.axis))


def _quantize_before_moving(op: ops.Quantize, b: Rewriter) -> Value | None:
    grid, move = Grid.of(op), op.x.sole_producer(Op)
    if not (grid and grid.dtype.bits == 8 and isinstance(move, ops.Rearrangement)):
        return None
    return b.emit(replace(move, x=grid.quantize(b, move.x)))


def _keep_levels(op: ops.Quantize, b: Rewriter) -> Value | None:
    inner = op.x.producer(ops.Dequantize)
    return inner.x if inner and Grid.of(op) and Grid.of(inner) == Grid.of(op) else None


def _drop_clip(op: ops.Quantize, b: Rewriter) -> Value | None:
    """The ends of the grid clip too."""
    grid, clip = Grid.of(op), op.x.producer(ops.Relu) or op.x.producer(ops.Clip)
    if not (grid and clip):
        return None
    low, high = (clip.low, clip.high) if isinstance(clip, ops.Clip) else (0, grid.high)
    slack = 0.49 * grid.scale
    is_idle = low <= grid.low + slack and high >= grid.high - slack
    return grid.quantize(b, clip.x) if is_idle else None


def _shield_float_layer(op: ops.Convolution | ops.Dense, b: Rewriter) -> Value | None:
    """ONNX Runtime quantises, per tensor, any weights that it finds between the two ops."""
    source = op.x.producer(ops.Dequantize)
    if source is None or not ops.all_constant(op.weight):
        return None
    readers = list(b.result.users)
    for node in readers:
        if isinstance(node.op, ops.Quantize):
            return b.emit(replace(op, x=source.decompose(b)))
        if isinstance(node.op, ops.Relu | ops.Clip):
            readers += node.result.users
    return None


def _shield_float_pool(op: ops.Quantize, b: Rewriter) -> Value | None:
    """ONNX Runtime would quantise before the pool, and run that with a very slow kernel."""
    grid, pool = Grid.of(op), op.x.producer(ops.MaxPool)
    if not (grid and pool) or pool.x.producer(ops.Dequantize):
        return None
    return grid.quantize(b, b.maximum(op.x, grid.low))
