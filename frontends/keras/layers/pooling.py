"""Pooling over windows, over whole images, and down to a given size."""

from __future__ import annotations

from dataclasses import replace

from irgraph import ops
from irgraph.formulas import windows
from irgraph.formulas.windows import Sweep
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.layers.common import as_float_operand, for_ranks, layout_of
from irgraph.frontends.keras.model import releases, theano
from irgraph.ir.axes import spatial_axes
from irgraph.ir.graph import Value
from irgraph.ir.types import DType


def _pool_kind(layer: Layer) -> type[ops.Pool]:
    return ops.MaxPool if "Max" in layer.kind else ops.AveragePool


@keras_layer(*for_ranks("MaxPooling{}D", "AveragePooling{}D"))
def pooling(layer: Layer, x: Value) -> Value:
    layout, config = layout_of(layer, x), layer.config
    kernel = config.ints("pool_size", x.rank - 2)
    strides = kernel if config.get("strides") is None else config.ints("strides", x.rank - 2)
    sweep = Sweep(layout, strides, pads=config.choice("padding", "valid", "same"))
    if sweep.pads == "same" and layer.dialect.backend == "theano":
        sweep = replace(sweep, pads=theano.pooling_pads(kernel))
    return windows.pool(layer.b, _pool_kind(layer), x, kernel, sweep)


@keras_layer(*for_ranks("GlobalMaxPooling{}D", "GlobalAveragePooling{}D"))
def global_pooling(layer: Layer, x: Value) -> Value:
    b, layout = layer.b, layout_of(layer, x)
    axes, keepdims = spatial_axes(layout), layer.config.get("keepdims", False)
    is_sequence_mean = layer.kind == "GlobalAveragePooling1D"
    heeds_mask = is_sequence_mean and layer.dialect.has(releases.POOLING_MASKS)
    x = as_float_operand(layer, x) if layer.version >= 3 and "Average" in layer.kind else x
    if layer.mask is None or not heeds_mask:
        return b.reduce(ops.ReduceMax if "Max" in layer.kind else ops.ReduceMean, x, axes, keepdims)
    mask = b.expand_dims(b.cast(layer.mask, DType.BOOL), layout.index("C"))
    total = b.reduce(ops.ReduceSum, b.where(mask, x, 0), axes, keepdims)
    return b.div(total, b.reduce(ops.ReduceSum, b.cast(mask, x.dtype), axes, keepdims))


@keras_layer(*for_ranks("AdaptiveMaxPooling{}D", "AdaptiveAveragePooling{}D"))
def adaptive_pooling(layer: Layer, x: Value) -> Value:
    layout, counts = layout_of(layer, x), layer.config.ints("output_size", x.rank - 2)
    return windows.adaptive_pool(layer.b, _pool_kind(layer), x, counts, layout)
