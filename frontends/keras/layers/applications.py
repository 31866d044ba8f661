"""The layers that `keras.applications` defines for its own models."""

from __future__ import annotations

from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.convert.training import dropped_out
from irgraph.frontends.keras.layers.common import require_inference
from irgraph.ir.graph import Value

# A file may not say whose class it means. Each converter asks for the keys of Keras's own.


@keras_layer("LayerScale", ignore=["init_values"])
def layer_scale(layer: Layer, x: Value) -> Value:
    return layer.b.mul(x, layer.weight("gamma", [layer.config["projection_dim"]]))


@keras_layer("StochasticDepth")
def stochastic_depth(layer: Layer, x: Value) -> Value:
    if rate := layer.config["drop_path_rate"]:
        require_inference(layer)
    return dropped_out(layer.b, x, rate, tuple(range(1, x.rank)))


@keras_layer("CustomScaleLayer")
def scaled_residual(layer: Layer, inputs: list[Value]) -> Value:
    shortcut, branch = inputs
    return layer.b.add(shortcut, layer.b.mul(branch, layer.config["scale"]))
