"""Half precision, where the range of float16 allows it."""

from __future__ import annotations

import numpy as np

from irgraph import ops
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.op import Op
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder
from irgraph.transform.rewriting import Pass, rewrite

_HALF = np.finfo(np.float16)


class HalvePrecision(Pass):
    """Compute in float16, keeping float32 at the boundary and where the range needs it.

    Sums, squares, powers, quotients and logarithms stay in float32, and so does any op with a
    constant that float16 cannot hold, such as an attention mask of -1e9 or a small epsilon.
    """

    def run(self, graph: Graph) -> None:
        _Halver().run(graph)


class _Halver:
    def __init__(self) -> None:
        self._weights: dict[Tensor, Tensor | None] = {}
        self._casts: dict[Value, Value] = {}
        self._computed: dict[Value, Value] = {}
        """The float16 value behind each cast back to float32."""

    def run(self, graph: Graph) -> None:
        for node in list(graph):
            for region in node.op.regions:
                self.run(region)
            if self._qualifies(node.op):
                self._convert(graph, node)
        rewrite(graph, [])

    def _qualifies(self, op: Op) -> bool:
        singles = [value for value in op.operands if value.dtype is DType.F32]
        # Products hold the weights and do the arithmetic, so they are worth a cast. Ops that keep
        # the range of their operands stay in float16 once there.
        leads = op.multiply_adds() != 0
        if not singles or not (leads or op.bounded) or _needs_range(op):
            return False
        data = [value for value in singles if not ops.all_constant(value)]
        is_embedding = isinstance(op, ops.Gather) and not data and op.x.rank > 1
        follows = data and all(value in self._computed for value in data)
        if not (leads or is_embedding or follows):
            return False
        tensors = filter(None, map(ops.constant_tensor, singles))
        return all(self._halved(tensor) is not None for tensor in tensors)

    def _convert(self, graph: Graph, node: Node) -> None:
        b = Builder(graph, node, node.origin)
        results = b.emit_all(node.op.map_operands(lambda value: self._operand(b, value)))
        for old, half in zip(node.results, results, strict=True):
            single = b.cast(half, old.dtype)
            half.name = old.name
            graph.replace(old, single)
            self._computed[single] = half
        graph.erase(node)

    def _operand(self, b: Builder, value: Value) -> Value:
        if value.dtype is not DType.F32:
            return value
        if value in self._computed:
            return self._computed[value]
        if (constant := value.producer(ops.Constant)) and (half := self._halved(constant.data)):
            return b.constant(half, weight=constant.weight)
        if value not in self._casts:
            self._casts[value] = b.cast(value, DType.F16)
        return self._casts[value]

    def _halved(self, tensor: Tensor) -> Tensor | None:
        if tensor not in self._weights:
            numbers = tensor.load()
            fits = _fits(max(-numbers.min(initial=0), numbers.max(initial=0)))
            half = Tensor(DType.F16, tensor.shape, tensor.load, tensor.depth + 1)
            self._weights[tensor] = half if fits else None
        return self._weights[tensor]


def _needs_range(op: Op) -> bool:
    if isinstance(op, ops.Mul):
        return op.x is op.y
    if isinstance(op, ops.Clip):
        return not all(np.isinf(end) or _fits(abs(end)) for end in (op.low, op.high))
    return isinstance(op, ops.Pad) and not (np.isinf(op.value) or _fits(abs(op.value)))


def _fits(magnitude: float) -> bool:
    return magnitude == 0 or float(_HALF.smallest_normal) <= magnitude <= float(_HALF.max)
