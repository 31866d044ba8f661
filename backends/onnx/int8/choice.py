"""Which layers compute on integers: a minimum cut over the times of ONNX Runtime's kernels.

Dense layers, LSTMs and embeddings give floats, so each is decided alone. A convolution takes and
gives levels, and pays only together with its neighbours, since each conversion costs time too.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from irgraph import ops
from irgraph.backends.common.conditions import repeats_cells
from irgraph.backends.onnx.int8 import forms
from irgraph.backends.onnx.int8.convolutions import is_convolution
from irgraph.backends.onnx.int8.timing import Time, Timer
from irgraph.backends.onnx.int8.weights import is_finite
from irgraph.backends.onnx.ops.recurrent import is_native
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.op import Op
from irgraph.ir.types import DType
from irgraph.passes.cuts import Link, minimum_cut
from irgraph.passes.quantization.grids import copied_operands

# A smaller gain is within the error of the estimates.
_LEAST_GAIN = 0.12
_LEAST_TABLE = 1 << 10
_FLOATS, _INTEGERS = "floats", "integers"


@dataclass
class Choice:
    """The nodes that are quantised."""

    static: set[Node] = field(default_factory=set)
    """Those that take and give levels."""
    alone: set[Node] = field(default_factory=set)
    """Those that have integer weights and give floats."""


def choose(
    graph: Graph, sizes: Mapping[str, int], allowed: Collection[Node], *, calibrated: bool
) -> Choice:
    """The fastest choice among the `allowed` nodes."""
    timer = Timer(sizes)
    nodes = [node for node in graph if node in allowed and _is_candidate(node)]
    choice = Choice(alone={node for node in nodes if _pays_alone(node, timer)})
    times = {node: time for node in nodes if calibrated and (time := _static_time(node, timer))}
    for fused in [forms.fused_activation(node) for node in times]:
        if fused:
            times.pop(fused, None)
    most = sum(max(time.floats - time.integers, 0) for time in times.values())
    least = _LEAST_GAIN * sum(time.floats for time in times.values())
    if most > least:
        lost, in_float = minimum_cut(_links(graph, times, choice.alone, timer), _FLOATS, _INTEGERS)
        choice.static = set(times) - in_float if most - lost > least else set()
    return choice


def _is_candidate(node: Node) -> bool:
    is_rounded = any(
        value.producer(ops.Dequantize) or value.producer(ops.FakeQuant)
        for value in node.op.operands
    )
    is_empty = any(0 in value.shape for value in (*node.op.operands, *node.results))
    return node.result.dtype is DType.F32 and not is_rounded and not is_empty


def _links(
    graph: Graph, times: Mapping[Node, Time], alone: Collection[Node], timer: Timer
) -> list[Link]:
    links = [
        Link(
            (node, _INTEGERS if time.integers < time.floats else _FLOATS),
            round(abs(time.floats - time.integers)),
        )
        for node, time in times.items()
    ]
    writers = {forms.final_result(node): node for node in times}
    for value in dict.fromkeys([*writers, *(v for node in times for v in data_operands(node.op))]):
        readers = (user if user in times else _FLOATS for user in value.users if user not in alone)
        links.append(Link((writers.get(value, _FLOATS), *readers), round(timer.conversion(value))))
    return links


def rounded_values(choice: Choice, graph: Graph) -> list[Value]:
    """Those that need a range, for this choice or for any part of it."""
    values: list[Value] = []
    for node in graph:
        if node in choice.static:
            values += *data_operands(node.op), forms.final_result(node)
        elif node in choice.alone and isinstance(node.op, ops.Dense):
            values.append(node.op.x)
    return values


def data_operands(op: Op) -> tuple[Value, ...]:
    """The operands that are rounded if the op computes on integers."""
    return copied_operands(op) or (op.operands if isinstance(op, ops.Binary) else op.operands[:1])


def keeps_grid(op: Op) -> bool:
    """Whether the op only picks among the elements of one operand."""
    is_move = isinstance(op, ops.Rearrangement | ops.Slice | ops.Pad) and bool(copied_operands(op))
    repeats = isinstance(op, ops.Resize) and repeats_cells(op)
    return is_move or repeats or isinstance(op, ops.MaxPool)


def _pays_alone(node: Node, timer: Timer) -> bool:
    op = node.op
    if isinstance(op, ops.Gather):
        table = op.x.producer(ops.Constant)
        is_table = op.axis == 0 and op.x.rank == 2 and table is not None and bool(table.weight)
        return is_table and timer.count(op.x.type.size) >= _LEAST_TABLE and is_finite(op.x)
    if not (isinstance(op, ops.Dense) or (type(op) is ops.LSTM and is_native(op))):
        return False
    time = timer.product(op, node.result)
    return time.integers < time.floats and is_finite(*op.operands[1:3])


def _static_time(node: Node, timer: Timer) -> Time | None:
    """None for an op with no integer kernel."""
    op = node.op
    if not op.operands or any(map(ops.all_constant, data_operands(op))):
        return None
    if is_convolution(op):
        return timer.convolution(op, node.result)
    if isinstance(op, ops.Pool):
        return timer.pool(op, node.result)
    return timer.elementwise(node.result) if keeps_grid(op) or forms.is_elementwise(node) else None
