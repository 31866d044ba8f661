"""Which layers compute on integers: a minimum cut over the times of ONNX Runtime's kernels.

Dense layers, LSTMs and embeddings give floats, so each is decided alone. A convolution takes and
gives levels, and pays only together with its neighbours, since each conversion costs time too.
The times are nanoseconds on one core with AVX-512 VNNI. Only their ratios matter.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from irgraph import ops
from irgraph.backends.common.conditions import repeats_cells
from irgraph.backends.onnx.int8 import forms
from irgraph.backends.onnx.int8.convolutions import LANE, Convolving, is_convolution, packed_pads
from irgraph.backends.onnx.int8.weights import is_finite
from irgraph.backends.onnx.ops.recurrent import is_native
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.op import Op
from irgraph.ir.types import DType
from irgraph.passes.cuts import Link, minimum_cut
from irgraph.passes.quantization.grids import copied_operands

DEPTHWISE_BLOCK = 16


class _Time(NamedTuple):
    floats: float
    integers: float


_PRODUCT = _Time(0.015, 0.0035)
_DEPTHWISE_PRODUCT = _Time(0.05, 0.055)
_WEIGHT = _Time(0.1, 0.025)
"""Fetching it, which is all that a layer with few positions does."""
_RESULT = _Time(0.25, 0.2)
_AVERAGED_CELL = _Time(0.15, 0.9)
_ELEMENTWISE = 0.3
"""The same on both sides, so that such ops follow their neighbours."""
_CONVERSION = 0.45
_KERNEL = 300
"""Starting one more."""
_GATHERED_TAP = 2.5
_UNALIGNED_TAP, _UNALIGNED_POSITION = 8.0, 15.0
"""What the integer kernels take more where the channels do not fill their vectors."""
_DYNAMIC_ELEMENT = 0.5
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
    timer = _Timer(sizes)
    nodes = [node for node in graph if node in allowed and _is_candidate(node)]
    choice = Choice(alone={node for node in nodes if timer.pays_alone(node)})
    times = {node: time for node in nodes if calibrated and (time := timer.time(node))}
    for fused in [forms.fused_activation(node) for node in times]:
        if fused:
            times.pop(fused, None)
    if any(time.integers < time.floats for time in times.values()):
        links = _links(graph, times, choice.alone, timer)
        choice.static = set(times) - minimum_cut(links, _FLOATS, _INTEGERS)[1]
    return choice


def _is_candidate(node: Node) -> bool:
    is_rounded = any(
        value.producer(ops.Dequantize) or value.producer(ops.FakeQuant)
        for value in node.op.operands
    )
    is_empty = any(0 in value.shape for value in (*node.op.operands, *node.results))
    return node.result.dtype is DType.F32 and not is_rounded and not is_empty


def _links(
    graph: Graph, times: Mapping[Node, _Time], alone: Collection[Node], timer: _Timer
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
        cost = _KERNEL + _CONVERSION * timer.count(value.type.size)
        links.append(Link((writers.get(value, _FLOATS), *readers), round(cost)))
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


@dataclass(frozen=True)
class _Timer:
    sizes: Mapping[str, int]

    def count(self, size: Dim) -> int:
        return dims.typical(dims.substitute(size, self.sizes))

    def pays_alone(self, node: Node) -> bool:
        op = node.op
        if isinstance(op, ops.Gather):
            table = op.x.producer(ops.Constant)
            is_large = (
                op.axis == 0 and op.x.rank == 2 and self.count(op.x.type.size) >= _LEAST_TABLE
            )
            return bool(table and table.weight and is_large and is_finite(op.x))
        if isinstance(op, ops.Dense) and is_finite(op.weight, op.bias):
            weights, rounded, calls = op.weight.type.size, op.x.type.size, 1
        elif type(op) is ops.LSTM and is_native(op) and is_finite(*op.operands[1:3]):
            weights = op.weight.type.size + op.recurrent_weight.type.size
            rounded, calls = op.x.type.size + node.result.type.size, self.count(op.x.shape[1])
        else:
            return False
        products = self._products(op.multiply_adds(), calls * weights, _PRODUCT)
        overhead = _DYNAMIC_ELEMENT * self.count(rounded) + _KERNEL * calls
        return products.integers + overhead < products.floats

    def time(self, node: Node) -> _Time | None:
        """None for an op with no integer kernel."""
        op, results = node.op, self.count(node.result.type.size)
        if any(ops.all_constant(value) for value in data_operands(op)) or not op.operands:
            return None
        if is_convolution(op):
            return self._convolution(op, node.result)
        if isinstance(op, ops.AveragePool):
            return _Time(*(rate * results * math.prod(op.kernel) for rate in _AVERAGED_CELL))
        if keeps_grid(op) or forms.is_elementwise(node):
            return _Time(_ELEMENTWISE * results, _ELEMENTWISE * results)
        return None

    def _convolution(self, op: Convolving, result: Value) -> _Time:
        inputs, outputs = self.count(op.x.shape[1]), self.count(result.shape[1])
        results = self.count(result.type.size)
        positions = results // outputs
        taps = 1 if isinstance(op, ops.ScaleBias) else math.prod(op.kernel)
        if not isinstance(op, ops.Convolution) or 1 < op.groups == inputs == outputs:
            own = self._products(results * taps, outputs * taps, _DEPTHWISE_PRODUCT)
            is_slow = outputs % DEPTHWISE_BLOCK != 0
            extra = is_slow * positions * (_UNALIGNED_POSITION + _UNALIGNED_TAP * taps)
        else:
            own = self._products(op.multiply_adds(), op.weight.type.size, _PRODUCT)
            if isinstance(op, ops.Conv) and packed_pads(op):
                extra = own.integers
            else:
                is_slow = op.groups > 1 or (inputs % LANE != 0 and taps > 1)
                extra = is_slow * op.groups * (positions * taps * _GATHERED_TAP + _KERNEL)
        floats, integers = (time + rate * results for time, rate in zip(own, _RESULT, strict=True))
        return _Time(floats, integers + extra)

    def _products(self, products: Dim, weights: Dim, rate: _Time) -> _Time:
        rates = zip(rate, _WEIGHT, strict=True)
        return _Time(*(self.count(products) * a + self.count(weights) * b for a, b in rates))
