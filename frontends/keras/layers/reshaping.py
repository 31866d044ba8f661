"""Layers that move, repeat, pad or cut cells."""

from __future__ import annotations

from irgraph.errors import ModelError, shown
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.layers.common import for_ranks, layout_of
from irgraph.ir import dims
from irgraph.ir.axes import spatial_axes
from irgraph.ir.graph import Value


@keras_layer("Flatten")
def flatten(layer: Layer, x: Value) -> Value:
    if layer.channels_first and x.rank > 2:
        x = layer.b.move_axis(x, 1, -1)
    return layer.b.reshape(x, (x.shape[0], dims.product(x.shape[1:])))


@keras_layer("Reshape")
def reshape(layer: Layer, x: Value) -> Value:
    return layer.b.reshape(x, (x.shape[0], *layer.config["target_shape"]))


@keras_layer("Permute")
def permute(layer: Layer, x: Value) -> Value:
    return layer.b.transpose(x, (0, *layer.config.ints("dims", x.rank - 1)))


@keras_layer("RepeatVector")
def repeat_vector(layer: Layer, x: Value) -> Value:
    batch, features = x.shape
    return layer.b.broadcast_to(layer.b.expand_dims(x, 1), (batch, layer.config["n"], features))


def _borders(layer: Layer, key: str, x: Value) -> dict[int, tuple[int, int]]:
    """(before, after) by axis, from one number, a number for each axis, or a pair for each."""
    axes, stored = spatial_axes(layout_of(layer, x)), layer.config[key]
    if isinstance(stored, int) or (len(axes) == 1 and len(stored) == 2):
        stored = [stored] * len(axes)
    pairs = [(item, item) if isinstance(item, int) else (item[0], item[1]) for item in stored]
    if not all(isinstance(width, int) and width >= 0 for pair in pairs for width in pair):
        raise ModelError(
            f"{key} must hold whole numbers that are not negative, not {shown(stored)}"
        )
    return dict(zip(axes, pairs, strict=True))


@keras_layer(*for_ranks("ZeroPadding{}D"))
def zero_padding(layer: Layer, x: Value) -> Value:
    return layer.b.pad(x, _borders(layer, "padding", x))


@keras_layer(*for_ranks("Cropping{}D"))
def cropping(layer: Layer, x: Value) -> Value:
    for axis, (before, after) in _borders(layer, "cropping", x).items():
        x = layer.b.narrow(x, axis, before, x.shape[axis] - before - after)
    return x
