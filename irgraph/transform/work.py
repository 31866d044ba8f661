"""A rough measure of what evaluating an op takes, in elements read or written."""

from __future__ import annotations

import math
from collections.abc import Sequence

from irgraph import ops
from irgraph.ir import dims
from irgraph.ir.graph import Graph
from irgraph.ir.op import Op
from irgraph.ir.types import TensorType
from irgraph.ops.elementwise import Elementwise
from irgraph.ops.movement import Movement
from irgraph.ops.windows import Sliding

_STEP_WORK = 1 << 10
"""What one call of NumPy costs, however small its arrays are."""
_BLAS_SPEEDUP = 16


def evaluation_work(op: Op, types: Sequence[TensorType]) -> int:
    """At least 1, and at least the size of the results, whose `types` are given."""
    written = 1 + sum(map(_size, types))
    if isinstance(op, Movement | Elementwise | ops.Gather):
        return written
    return written + sum(_size(value.type) for value in op.operands) + _inner_work(op, written)


def _inner_work(op: Op, written: int) -> int:
    if isinstance(op, ops.MatMul):
        products = written * _fixed(op.x.shape[-1])
        return products // _BLAS_SPEEDUP if op.x.dtype.is_float else products
    if isinstance(op, Sliding):
        pads = op.pads_for(op.spatial_shape)
        padded = dims.product(n + sum(pair) for n, pair in zip(op.spatial_shape, pads, strict=True))
        cells = written + _fixed(padded * op.x.shape[0] * op.channels)
        reads = _size(op.operands[1].type) if op.operands[1:] else 0
        taps = math.prod(window.kernel for window in op.windows)
        return taps * (_STEP_WORK + cells) + reads * cells // (_fixed(op.channels) or 1)
    if isinstance(op, ops.Scan):
        return _fixed(op.sequences[0].shape[0]) * _steps_work(op.body)
    if type(op).decompose is not Op.decompose:
        from irgraph.transform.evaluation import expand

        return _steps_work(expand(op))
    return 0


def _steps_work(graph: Graph) -> int:
    return sum(
        _STEP_WORK + evaluation_work(node.op, [value.type for value in node.results])
        for node in graph
    )


def _size(type: TensorType) -> int:
    return _fixed(type.size)


def _fixed(size: dims.Dim) -> int:
    """A size that depends on the data could be anything."""
    return size if isinstance(size, int) else 1 << 64
