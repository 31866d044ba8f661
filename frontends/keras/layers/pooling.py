"""Pooling over windows, over whole images, and down to a given size."""

from __future__ import annotations

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.layers.common import for_ranks, layout_of
from irgraph.frontends.keras.model import theano
from irgraph.ir import dims
from irgraph.ir.axes import spatial_axes
from irgraph.ir.graph import Value
from irgraph.ir.types import DType

MAX_ADAPTIVE_CELLS = 1024


def _pool_kind(layer: Layer) -> type[ops.Pool]:
    return ops.MaxPool if "Max" in layer.kind else ops.AveragePool


def _reduce_kind(layer: Layer) -> type[ops.Reduce]:
    return ops.ReduceMax if "Max" in layer.kind else ops.ReduceMean


@keras_layer(*for_ranks("MaxPooling{}D", "AveragePooling{}D"))
def pooling(layer: Layer, x: Value) -> Value:
    layout, config = layout_of(layer, x), layer.config
    kernel = config.ints("pool_size", x.rank - 2)
    strides = kernel if config.get("strides") is None else config.ints("strides", x.rank - 2)
    pads = config.choice("padding", "valid", "same")
    if pads == "same" and layer.dialect.backend == "theano":
        pads = theano.pooling_pads(kernel)
    return layer.b.emit(
        _pool_kind(layer)(x, layout=layout, kernel=kernel, strides=strides, pads=pads)
    )


@keras_layer(*for_ranks("GlobalMaxPooling{}D", "GlobalAveragePooling{}D"))
def global_pooling(layer: Layer, x: Value) -> Value:
    b, layout = layer.b, layout_of(layer, x)
    axes, keepdims = spatial_axes(layout), layer.config.get("keepdims", False)
    heeds_mask = layer.kind == "GlobalAveragePooling1D" and not layer.dialect.predates(2, 2)
    if layer.mask is None or not heeds_mask:
        return b.reduce(_reduce_kind(layer), x, axes, keepdims)
    mask = b.expand_dims(b.cast(layer.mask, DType.BOOL), layout.index("C"))
    total = b.reduce(ops.ReduceSum, b.where(mask, x, 0), axes, keepdims)
    return b.div(total, b.reduce(ops.ReduceSum, b.cast(mask, x.dtype), axes, keepdims))


@keras_layer(*for_ranks("AdaptiveMaxPooling{}D", "AdaptiveAveragePooling{}D"))
def adaptive_pooling(layer: Layer, x: Value) -> Value:
    b, layout = layer.b, layout_of(layer, x)
    counts = dict(
        zip(spatial_axes(layout), layer.config.ints("output_size", x.rank - 2), strict=True)
    )
    sizes = {axis: size for axis in counts if isinstance(size := x.shape[axis], int)}
    if len(sizes) == len(counts) and not any(sizes[axis] % counts[axis] for axis in counts):
        kernel = tuple(sizes[axis] // counts[axis] for axis in counts)
        return b.emit(_pool_kind(layer)(x, layout=layout, kernel=kernel, strides=kernel))
    if max(counts.values()) > MAX_ADAPTIVE_CELLS:
        raise UnsupportedError(f"uneven windows are supported for up to {MAX_ADAPTIVE_CELLS} cells")
    for axis, count in counts.items():
        size, cells = x.shape[axis], []
        for index in range(count):
            start, stop = size * index // count, dims.ceil_div(size * (index + 1), count)
            window = b.narrow(x, axis, start, stop - start)
            cells.append(b.reduce(_reduce_kind(layer), window, [axis], keepdims=True))
        x = b.concat(cells, axis)
    return x
