"""The ops that combine elements along axes."""

from __future__ import annotations

from collections.abc import Collection

from irgraph import ops
from irgraph.backends.caffe2.emitter import Emitter
from irgraph.backends.caffe2.net import Blob
from irgraph.backends.caffe2.table import FLOAT, FLOATS, NUMBERS, emits
from irgraph.backends.common.sizes import may_be_empty
from irgraph.ir.graph import Value
from irgraph.ir.types import DType

# PyTorch's kernels would widen the sums and products of int32.
_KEPT_BY_ATEN = NUMBERS - {DType.I32}


def are_innermost(x: Value, axes: Collection[int]) -> bool:
    """Whether the elements along these axes lie next to each other in memory."""
    return all(axis in axes or x.shape[axis] == 1 for axis in range(min(axes), x.rank))


def _reduce(op: ops.Reduce, e: Emitter) -> Blob:
    return e.op(type(op).__name__, op.x, axes=op.axes, keepdims=1)


def _position(op: ops.ArgReduce, e: Emitter) -> Blob:
    return e.op(type(op).__name__, op.x, axis=op.axis, keepdims=1)


emits(ops.ReduceSum, dtypes=NUMBERS)(_reduce)
emits(ops.ReduceMean, dtypes=FLOAT, when=lambda op: op.has_elements)(_reduce)
for _extreme in (ops.ReduceMax, ops.ReduceMin):
    emits(_extreme, dtypes=NUMBERS - FLOATS, when=lambda op: op.has_elements)(_reduce)
emits(ops.ArgMax, dtypes=NUMBERS)(_position)
emits(ops.ArgMin, dtypes=NUMBERS)(_position)


# On other axes, Caffe2 starts from the largest finite number, and so loses infinities.
@emits(
    ops.ReduceMax,
    ops.ReduceMin,
    dtypes=FLOATS,
    when=lambda op: op.has_elements and are_innermost(op.x, op.axes),
)
def _float_extreme(op: ops.Reduce, e: Emitter) -> Blob:
    """Caffe2 passes over NaN. A sum of squares is NaN just if a term is."""
    squares = e.op("ReduceSum", e.op("Mul", op.x, op.x), axes=op.axes, keepdims=1)
    return e.op("Where", e.op("EQ", squares, squares), _reduce(op, e), squares)


@emits(ops.ReduceProd, dtypes=_KEPT_BY_ATEN)
def _product(op: ops.ReduceProd, e: Emitter) -> Blob:
    result = e.blob(op.x)
    for axis in op.axes:
        result = e.aten("prod", result, dim=axis, keepdim=1)
    return result


@emits(ops.CumSum, dtypes=_KEPT_BY_ATEN, when=lambda op: not (op.exclusive or op.reverse))
def _cumsum(op: ops.CumSum, e: Emitter) -> Blob:
    return e.aten("cumsum", op.x, dim=op.axis)


# Caffe2's Softmax silently takes everything from its axis on as one line.
@emits(ops.Softmax, when=lambda op: are_innermost(op.x, [op.axis]))
def _softmax(op: ops.Softmax, e: Emitter) -> Blob:
    return e.op("Softmax", op.x, axis=op.axis)


@emits(ops.TopK, when=lambda op: not may_be_empty(op.k))
def _top_k(op: ops.TopK, e: Emitter) -> list[Blob]:
    if isinstance(op.k, int):
        return e.op_with_outputs(2, "TopK", op.x, k=op.k)
    return e.op_with_outputs(2, "TopK", op.x, e.sizes.vector([op.k]))
