"""Folding constant scales and biases into the weights of a neighbouring layer."""

from collections.abc import Iterable
from dataclasses import replace

from irgraph import Builder, Op, RewritePass, Rewriter, RuleFunction, Value, ops
from irgraph.passes.affine import (
    Affine,
    AffineOp,
    Linear,
    channel_axis,
    is_small_offset,
    match_affine,
    sole_linear_producer,
)


class FoldScaleBias(RewritePass):
    """Move constant scales and biases into a neighbouring Conv, ConvTranspose or Dense."""

    def rules(self) -> Iterable[RuleFunction]:
        return _fold_into_producer, _fold_into_concatenated, _merge_affines, _fold_into_reader


def _fold_into_producer(op: AffineOp, b: Rewriter) -> Value | None:
    layer = sole_linear_producer(op.x) or sole_linear_producer(op.operands[1])
    affine = layer and match_affine(op, b)
    if not (layer and affine and affine.runs_along(channel_axis(layer))):
        return None
    return _scale_outputs(b, layer, affine)


def _fold_into_concatenated(op: ops.ScaleBias, b: Rewriter) -> Value | None:
    """Each of several layers whose channels are joined takes its share."""
    concat = op.x.sole_producer(ops.Concat)
    if concat is None or concat.axis != op.axis or match_affine(op, b) is None:
        return None
    layers = [layer for value in concat.values if (layer := sole_linear_producer(value))]
    if len(layers) < len(concat.values) or any(channel_axis(one) != op.axis for one in layers):
        return None
    widths = [value.shape[op.axis] for value in concat.values]
    shares = zip(
        concat.values, b.split(op.scale, 0, widths), b.split(op.bias, 0, widths), strict=True
    )
    affines = (Affine(x, scale, bias, op.axis) for x, scale, bias in shares)
    return b.concat(
        [_scale_outputs(b, *pair) for pair in zip(layers, affines, strict=True)], op.axis
    )


def _merge_affines(op: AffineOp, b: Rewriter) -> Value | None:
    if not any(isinstance(value.sole_producer(Op), AffineOp) for value in op.operands):
        return None
    outer = match_affine(op, b)
    inner = outer and match_affine(outer.x.sole_producer(Op), b)
    if not (outer and inner):
        return None
    x, axis = inner.x, outer.axis if inner.axis is None else inner.axis
    if axis is None:
        axis = x.type.axes.find("C")
    if axis < 0 or not outer.runs_along(axis) or not isinstance(x.shape[axis], int):
        return None
    one = b.full([x.shape[axis]], 1, x.dtype)
    scale = b.mul(b.mul(one, inner.scale or 1), outer.scale or 1)
    offset = b.mul(b.mul(one, inner.bias or 0), outer.scale or 1)
    if not is_small_offset(offset):
        return None
    return b.emit(ops.ScaleBias(x, scale, b.add(offset, outer.bias or 0), axis=axis))


def _fold_into_reader(op: Linear, b: Rewriter) -> Value | None:
    affine = match_affine(op.x.sole_producer(Op), b)
    if not (
        affine and affine.runs_along(channel_axis(op)) and ops.all_constant(op.weight, op.bias)
    ):
        return None
    bias = op.bias
    if affine.bias is not None:
        # A layer's weights may be what magnifies the offset, so its response is bounded too.
        response = _response_to(b, op, affine.bias) if is_small_offset(affine.bias) else None
        if response is None or not is_small_offset(response):
            return None
        bias = b.add(response, bias) if bias else response
    weight = _scaled_weight(b, op, affine.scale, "I") if affine.scale else op.weight
    b.relabel = True
    return b.emit(replace(op, x=affine.x, weight=weight, bias=bias))


def _scale_outputs(b: Builder, layer: Linear, affine: Affine) -> Value:
    """The layer whose result is `affine` of this one's. It keeps the layer's origin."""
    weight, bias = layer.weight, layer.bias
    if affine.scale is not None:
        weight = _scaled_weight(b, layer, affine.scale, "O")
        bias = bias and b.mul(bias, affine.scale)
    if affine.bias is not None:
        bias = b.add(
            bias or b.full([affine.x.shape[channel_axis(layer)]], 0, weight.dtype), affine.bias
        )
    b.origin = affine.x.node.origin if affine.x.node else None
    return b.emit(replace(layer, weight=weight, bias=bias))


def _scaled_weight(b: Builder, layer: Linear, scale: Value, side: str) -> Value:
    """The weight, scaled for each input ("I") or output ("O") channel of the layer."""
    weight, order = layer.weight, layer.weight_layout
    spans_groups = "I" if isinstance(layer, ops.ConvTranspose) else "O"
    groups = 1 if isinstance(layer, ops.Dense) else layer.groups
    if side == spans_groups or groups == 1 or scale.shape == (1,):
        return b.mul(weight, b.along(scale, order.index(side), weight.rank))
    # This axis covers one group; which group depends on the position on the other channel axis.
    full, per_group = (weight.shape[order.index(label)] for label in (spans_groups, side))
    by_group = b.reshape(scale, (groups, 1, per_group))
    table = b.mul(by_group, b.full((1, full // groups, 1), 1, scale.dtype))
    spatial = "".join(label for label in order if label not in "IO")
    table = b.reshape(table, (full, per_group) + (1,) * len(spatial))
    return b.mul(weight, b.reorder(table, spans_groups + side + spatial, order))


def _response_to(b: Builder, layer: Linear, shift: Value) -> Value | None:
    """What `shift`, at every position, adds to the layer's result, if the same everywhere."""
    axis = channel_axis(layer)
    shape = [size if position == axis else 1 for position, size in enumerate(layer.x.shape)]
    if isinstance(layer, ops.ConvTranspose):
        return None
    if isinstance(layer, ops.Conv):
        if any(pair != (0, 0) for pair in layer.pads_for(layer.spatial_shape)):
            return None  # Padding is not shifted.
        kernel = iter(layer.kernel)
        shape[1:] = [size if at == axis else next(kernel) for at, size in enumerate(shape) if at]
        layer = replace(layer, dilations=(1,) * len(layer.kernel), pads="valid")
    window = b.broadcast_to(b.along(shift, axis, layer.x.rank), shape)
    plain = replace(layer, x=b.emit(ops.Relabel(window, "")), bias=None)
    response = b.reshape(b.emit(plain), [-1])
    return response if ops.all_constant(response) else None
