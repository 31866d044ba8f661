"""TimeDistributed."""

from __future__ import annotations

from typing import Any

from irgraph.errors import UnsupportedError
from irgraph.formulas.statistics import any_true
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.layers.recurrent import passes_mask_on
from irgraph.frontends.keras.model import releases
from irgraph.frontends.keras.model.trees import flatten, map_leaves
from irgraph.ir.graph import Value


@keras_layer("TimeDistributed")
def time_distributed(layer: Layer, inputs: Any) -> Any:
    """Time joins the batch, so that the inner layer is converted once, whatever the length."""
    b, inner = layer.b, layer.inner("layer")
    if any(spec.config.get("stateful") for spec in inner.spec.walk()):
        raise UnsupportedError("it wraps a stateful layer, which each step would change")
    batch, length = flatten(inputs)[0].shape[:2]
    mask: Value | None = flatten(layer.mask)[0]
    if mask and layer.version < 3 and isinstance(batch, int) and inner.spec.is_custom:
        raise UnsupportedError("with a mask and a fixed batch, it runs a custom layer in a loop")

    def merged(x: Value | None) -> Value | None:
        return x and b.reshape(x, (batch * length, *x.shape[2:]))

    def split(y: Value) -> Value:
        return b.reshape(y, (batch, length, *y.shape[1:]))

    def output_mask(y: Value) -> Value | None:
        if layer.version >= 3:
            return mask if passes_mask_on(layer) else None
        if (own := layer.mask_of(y)) and layer.dialect.has(releases.INNER_MASKS):
            return split(own)
        per_step = mask
        while per_step and per_step.rank > 2:
            per_step = any_true(b, per_step, [-1])
        return per_step

    # A flag for each step is no mask to the inner layer, which sees one step at a time.
    inner_mask = map_leaves(merged, layer.mask) if mask and mask.rank > 2 else None
    outputs = inner.call(map_leaves(merged, inputs), mask=inner_mask)
    return map_leaves(lambda y: layer.with_mask(split(y), output_mask(y)), outputs)
