"""Dilated convolution, from the space-to-batch that TensorFlow computes it with."""

from dataclasses import replace

from irgraph import Node, Op, Rewriter, Value, ops, rule
from irgraph.ir.axes import spatial_axes

_MAX_BETWEEN = 16
"""The most ops between a space-to-batch and its inverse. Real graphs have five or so."""


@rule
def raise_dilation(op: ops.BatchToSpace, b: Rewriter) -> Value | None:
    """Turn space-to-batch, convolution and batch-to-space into one dilated convolution."""
    start, between = _nodes_between(op)
    conv = between[0].op if between else None
    if not (start and isinstance(conv, ops.Conv)):
        return None
    commute = all(_commutes(node.op, conv.layout) for node in between)
    if not (commute and start.blocks == op.blocks and _spares_channels(start, op, conv.layout)):
        return None
    b.relabel = True
    blocks, axes = dict(enumerate(op.blocks, start=1)), spatial_axes(conv.layout)
    pads, crops = (
        [dict(enumerate(borders, start=1)).get(axis, (0, 0)) for axis in axes]
        for borders in (start.pads, op.crops)
    )
    # To crop the result is to pad the input by that much less, which cancels the free sizes.
    margins = [(pad[0] - crop[0], pad[1] - crop[1]) for pad, crop in zip(pads, crops, strict=True)]
    fixed = [
        (p, q) for p, q in margins if isinstance(p, int) and isinstance(q, int) and min(p, q) >= 0
    ]
    exact = len(fixed) == len(axes)
    x = start.x if exact else b.pad(start.x, dict(zip(axes, pads, strict=True)))
    for node in between:
        moved, b.origin = _applied_to(node.op, x), node.origin
        if isinstance(moved, ops.Conv):
            per_axis = zip(axes, moved.windows, strict=True)
            rates = tuple(w.dilation * blocks.get(a, 1) if w.kernel > 1 else 1 for a, w in per_axis)
            takes_margins = exact and node is between[0]
            moved = replace(
                moved, dilations=rates, pads=tuple(fixed) if takes_margins else moved.pads
            )
        x = b.emit(moved)
    if not exact:
        for axis, (before, after) in zip(axes, crops, strict=True):
            x = b.narrow(x, axis, before, x.shape[axis] - before - after)
    return x


def _nodes_between(end: ops.BatchToSpace) -> tuple[ops.SpaceToBatch | None, list[Node]]:
    """A space-to-batch and the chain from it to `end`, if nothing else reads from the chain."""
    chain: list[Node] = []
    value: Value | None = end.x
    while value and value.node and len(chain) <= _MAX_BETWEEN:
        if isinstance(value.node.op, ops.SpaceToBatch):
            return value.node.op, [n for n in chain[::-1] if not isinstance(n.op, ops.Relabel)]
        chain.append(value.node)
        value = _data_operand(value.node.op) if value.user_count == 1 else None
    return None, []


def _data_operand(op: Op) -> Value | None:
    """The operand that carries the image. A kernel need not be constant, and others must be."""
    if isinstance(op, ops.Conv):
        return op.x
    varying = {value for value in op.operands if not ops.all_constant(value)}
    return varying.pop() if len(varying) == 1 else None


def _applied_to(op: Op, x: Value) -> Op:
    data = _data_operand(op)
    return op.map_operands(lambda value: x if value is data else value)


def _spares_channels(start: ops.SpaceToBatch, end: ops.BatchToSpace, layout: str) -> bool:
    index = layout.index("C") - 1
    if index >= len(start.blocks):
        return True
    return (start.blocks[index], start.pads[index], end.crops[index]) == (1, (0, 0), (0, 0))


def _commutes(op: Op, layout: str) -> bool:
    """Whether the op gives the same on the interleaved image, but for dilating a kernel."""
    if isinstance(op, ops.Conv):
        unpadded = all(pair == (0, 0) for pair in op.pads_for(op.spatial_shape))
        return op.layout == layout and unpadded and set(op.strides) == {1}
    if isinstance(op, ops.BatchNorm | ops.ScaleBias):
        return op.axis == layout.index("C")
    constants = (value for value in op.operands if ops.all_constant(value))
    return isinstance(op, ops.Elementwise) and all(
        value.rank <= len(layout)
        and all(
            size == 1 or label == "C"
            for size, label in zip(value.shape[::-1], layout[::-1], strict=False)
        )
        for value in constants
    )
