"""What a Keras layer does only in training: keeping its dropout, and noting the rest."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from irgraph import ops
from irgraph.frontends.common.frameworks import has_noise
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder

if TYPE_CHECKING:
    from irgraph.frontends.keras.convert.layer import Layer


def dropped_out(b: Builder, x: Value, rate: float | None, shared: tuple[int, ...] = ()) -> Value:
    return b.emit(ops.Dropout(x, float(rate), shared)) if rate and x.dtype.is_float else x


def lose(layer: Layer, what: str) -> None:
    """Note something that changes how the layer trains, and that the graph does not hold."""
    layer.session.graph.training.lose(what, layer.path)


def note_settings(layer: Layer) -> None:
    """The settings that any layer may have, or the layers that it wraps."""
    for spec in layer.spec.walk():
        if spec.weights and spec.config.get("trainable") is False:
            lose(layer, "trainable=False")
        for kind in ("regularizer", "constraint"):
            if any(item for key, item in spec.config.items() if key.endswith(kind)):
                lose(layer, f"a {kind}")


def depends_on_training(code: Any) -> bool:
    """Whether the user's layer or model, which is traced for inference, may train otherwise."""
    parts = code._flatten_layers() if hasattr(code, "_flatten_layers") else ()
    return any(map(_is_random_or_asks, parts))


def _is_random_or_asks(part: Any) -> bool:
    if type(part).__module__.startswith(("keras.", "tf_keras.")):
        return has_noise(part)
    return "training" in inspect.signature(part.call).parameters
