"""The mask of an attention layer in its smallest form, which all layers then have in common."""

from irgraph import Builder, DType, Op, Value, ops

VERY_LOW = -1e30
"""Adding it gives the same whatever the score, and a kernel can still scale it without overflow."""

_MAX_DEPTH = 12


def mask_as_bias(b: Builder, mask: Value) -> Value:
    """0 where the mask is true. ONNX Runtime's optimiser knows a mask by this arithmetic."""
    return b.mul(b.sub(1, b.cast(mask, DType.F32)), VERY_LOW)


def rows_with_a_key(b: Builder, mask: Value) -> Value:
    """1 for each row in which the mask allows anything, and otherwise 0."""
    # The shape inference of ONNX Runtime's tools can follow a sum, but not a maximum.
    return b.minimum(b.reduce(ops.ReduceSum, b.cast(mask, DType.F32), [-1], keepdims=True), 1)


def narrowed(b: Builder, mask: Value, depth: int = _MAX_DEPTH) -> Value:
    """A value of the same rank that broadcasts to the mask, with any reshape as its last step."""
    op = mask.producer(Op) if depth and not mask.dtype.is_float else None
    if isinstance(op, ops.BroadcastTo):
        return _reshaped(b, narrowed(b, op.x, depth - 1), op.x, mask)
    if isinstance(op, ops.Reshape) and _spread(op.x) == _spread(mask):
        x = narrowed(b, op.x, depth - 1)
        sizes = iter(x.shape[axis] for axis, size in enumerate(op.x.shape) if size != 1)
        return b.reshape(_unshaped(x), [1 if size == 1 else next(sizes) for size in mask.shape])
    if not isinstance(op, ops.Elementwise):
        return mask
    small = {x: _reshaped(b, narrowed(b, x, depth - 1), x, mask) for x in op.operands}
    varying = [x for x in small if ops.constant_scalar(small[x]) is None]
    if len(varying) != 1:
        return b.emit(op.map_operands(small.__getitem__))
    x, others = small[varying[0]], {v: b.reshape(small[v], ()) for v in small if v not in varying}
    if isinstance(op, ops.And) and others and all(map(ops.constant_scalar, others.values())):
        return x
    return b.reshape(b.emit(op.map_operands(lambda v: others.get(v) or _unshaped(x))), x.shape)


def _spread(value: Value) -> list[object]:
    return [size for size in value.shape if size != 1]


def _unshaped(value: Value) -> Value:
    reshape = value.producer(ops.Reshape)
    return reshape.x if reshape else value


def _reshaped(b: Builder, small: Value, x: Value, like: Value) -> Value:
    """With the leading unit axes that broadcasting adds to x."""
    if x.rank == like.rank:
        return small
    return b.reshape(_unshaped(small), (1,) * (like.rank - x.rank) + small.shape)
