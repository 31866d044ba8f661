"""Keeping a quantised source's products from saturating.

On x86 without VNNI, ONNX Runtime multiplies uint8 by int8 with an instruction that adds each two
products in 16 bits. Its kernels for uint8 by uint8 are exact on every processor.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from irgraph import ops
from irgraph.ir.graph import Graph, Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, DType
from irgraph.passes.quantization.pairs import SIGN_OFFSET
from irgraph.transform.builder import Builder
from irgraph.transform.dead_code import remove_dead_code
from irgraph.transform.rewriting import Pass

_SAFE_LEVEL = 64
"""Two such levels times 255 still fit in 16 bits."""


class UnsignWeights(Pass):
    """Store as uint8 the int8 weights whose products could overflow on x86 without VNNI."""

    def run(self, graph: Graph) -> None:
        steps = [node.op for node in graph.walk() if isinstance(node.op, ops.Dequantize)]
        if not all(ops.all_constant(op.x) for op in steps):
            _unsign(graph)


def _unsign(graph: Graph) -> None:
    for node in list(graph):
        for region in node.op.regions:
            _unsign(region)
        op = node.op
        if not (isinstance(op, ops.Dequantize) and op.x.dtype is DType.I8):
            continue
        levels, zeros = (each.producer(ops.Constant) for each in (op.x, op.zero_point))
        if levels and zeros and _may_saturate(levels.data, node.result):
            b = Builder(graph, node, node.origin)
            x, zero = (b.constant(_raised(c.data), weight=c.weight) for c in (levels, zeros))
            graph.set_op(node, replace(op, x=x, zero_point=zero))
    remove_dead_code(graph)


def _may_saturate(levels: Tensor, weight: Value) -> bool:
    # A depthwise convolution has an exact kernel of its own, which is faster with int8.
    if all(isinstance(user.op, ops.Conv) and user.op.is_depthwise for user in weight.users):
        return False
    array = levels.load()
    return bool(array.min(initial=0) < -_SAFE_LEVEL or array.max(initial=0) > _SAFE_LEVEL)


def _raised(levels: Tensor) -> Tensor:
    def load() -> Array:
        return np.asarray(levels.load().view(np.uint8) ^ np.uint8(SIGN_OFFSET))

    raised = Tensor(DType.U8, levels.shape, load)
    raised.identity = "unsigned", levels.identity
    return raised
