"""Preprocessing layers that scale their input."""

from __future__ import annotations

from typing import Any

import numpy as np

from irgraph import ops
from irgraph.formulas.statistics import spread_over
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.layers.common import EPSILON, as_float, listed_axes
from irgraph.ir.graph import Value


def _keeping_mask(layer: Layer, y: Value) -> Value:
    return layer.with_mask(y, layer.mask if layer.version >= 3 else None)


@keras_layer("Rescaling")
def rescaling(layer: Layer, x: Value) -> Value:
    b, x = layer.b, as_float(layer, x)
    scale, offset = (
        np.array(layer.config.get(k, v), x.dtype.numpy) for k, v in (("scale", 1), ("offset", 0))
    )
    # Under a global channels_first setting, which no file records, Keras moves the scale.
    if scale.ndim == 1 and x.rank == 4 and len(scale) == x.shape[1] != x.shape[-1]:
        scale = scale.reshape(-1, 1, 1)
    y = x if scale.ndim == 0 and scale == 1 else b.mul(x, b.constant(scale))
    return _keeping_mask(
        layer, y if offset.ndim == 0 and offset == 0 else b.add(y, b.constant(offset))
    )


@keras_layer("Normalization")
def normalization(layer: Layer, x: Value) -> Value:
    b, config, x = layer.b, layer.config, as_float(layer, x)
    axes = listed_axes(config.get("axis", ()), x.rank)
    if config.get("mean") is None:
        config.ignore("variance")
        shape = [x.shape[axis] for axis in axes]
        mean, variance = (
            spread_over(b, layer.weight(r, shape), x, axes) for r in ("mean", "variance")
        )
        # The first releases kept no count.
        if layer.weight_names:
            layer.weight("count")
    else:
        mean, variance = (_statistic(layer, config[key], x, axes) for key in ("mean", "variance"))
    deviation = b.maximum(b.emit(ops.Sqrt(variance)), EPSILON)
    if config.get("invert"):
        return _keeping_mask(layer, b.add(b.mul(x, deviation), mean))
    return _keeping_mask(layer, b.div(b.sub(x, mean), deviation))


def _statistic(layer: Layer, stored: Any, x: Value, axes: list[int]) -> Value:
    """Numbers from the config, whose axes are the last of those that the layer keeps."""
    array = np.array(stored, x.dtype.numpy)
    sizes = dict(zip(reversed(axes), reversed(array.shape), strict=False))
    shape = [sizes.get(axis, 1) for axis in range(min(sizes, default=x.rank), x.rank)]
    return layer.b.constant(array.reshape(shape))


@keras_layer("AutoContrast", ignore=["bounding_box_format", "data_format"])
def auto_contrast(layer: Layer, x: Value) -> Value:
    b, x = layer.b, as_float(layer, x)
    darkest, brightest = layer.config["value_range"]
    # Keras takes these two axes in either data format.
    low, high = (
        b.reduce(kind, x, [1, 2], keepdims=True) for kind in (ops.ReduceMin, ops.ReduceMax)
    )
    stretched = b.mul(b.div(b.sub(x, low), b.sub(high, low)), brightest - darkest)
    return b.where(b.equal(low, high), x, b.add(stretched, darkest))


@keras_layer("Pipeline", autocast=False)
def pipeline(layer: Layer, inputs: Any) -> Any:
    for stage in layer.inner_list("layers"):
        inputs = stage.call(inputs)
    return inputs
