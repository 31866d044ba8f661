"""The ops that combine elements along axes."""

from __future__ import annotations

from collections.abc import Collection

from irgraph import ops
from irgraph.backends.caffe2.emitter import Emitter
from irgraph.backends.caffe2.net import Blob
from irgraph.backends.caffe2.table import FLOAT, FLOATS, NUMBERS, emits
from irgraph.ir import dims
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
emits(ops.ReduceMean, dtypes=FLOAT)(_reduce)
for _extreme in (ops.ReduceMax, ops.ReduceMin):
    emits(_extreme, dtypes=NUMBERS - FLOATS)(_reduce)
    # On other axes, Caffe2 starts from the largest finite number, and so loses infinities.
    emits(_extreme, dtypes=FLOATS, when=lambda op: are_innermost(op.x, op.axes))(_reduce)
emits(ops.ArgMax, dtypes=NUMBERS)(_position)
emits(ops.ArgMin, dtypes=NUMBERS)(_position)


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


@emits(ops.TopK, when=lambda op: dims.always_at_most(1, op.k))
def _top_k(op: ops.TopK, e: Emitter) -> list[Blob]:
    if isinstance(op.k, int):
        return e.op_with_outputs(2, "TopK", op.x, k=op.k)
    return e.op_with_outputs(2, "TopK", op.x, e.sizes.vector([op.k]))
