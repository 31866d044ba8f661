"""What several layers compute or read in the same way."""

from __future__ import annotations

from collections.abc import Iterable

from irgraph.errors import ModelError, UnsupportedError
from irgraph.frontends.keras.convert.floats import widened
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.model import releases
from irgraph.ir import axes
from irgraph.ir.graph import Value
from irgraph.ir.types import DType

EPSILON = 1e-7
"""`keras.backend.epsilon()`, which no file records."""


def for_ranks(*patterns: str) -> list[str]:
    """The 1-D, 2-D and 3-D classes for patterns such as "Conv{}D"."""
    return [pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)]


def spatial_rank(layer: Layer) -> int:
    """The digit in the name of the layer's class. One without a digit works on images."""
    return next((int(letter) for letter in layer.kind if letter.isdecimal()), 2)


def layout_of(layer: Layer, x: Value) -> str:
    """The order of x, after checking its rank against the one in the layer's class."""
    if x.rank != (expected := spatial_rank(layer) + 2):
        raise ModelError(f"it takes a tensor with {expected} axes, not {x.type}")
    return (axes.channels_first if layer.channels_first else axes.channels_last)(x.rank)


def listed_axes(axis: int | Iterable[int] | None, rank: int) -> list[int]:
    """One axis, several, or for None all, as rising positions."""
    listed = range(rank) if axis is None else [axis] if isinstance(axis, int) else axis
    return sorted({axes.normalize_axis(each, rank) for each in listed})


def as_float(layer: Layer, x: Value) -> Value:
    """Integers in the layer's compute type, and floats as they are."""
    if x.dtype.is_float:
        return x
    return layer.b.cast(x, layer.dtype if layer.dtype.is_float else DType.F32)


def as_float_operand(layer: Layer, x: Value) -> Value:
    """`as_float`, for a layer that hands its input as it is to a function of `keras.ops`."""
    return as_float(layer, widened(layer.b, x) if layer.dialect.has(releases.WIDE_FLOATS) else x)


def in_compute_type(layer: Layer, x: Value) -> Value:
    """For a layer that does its own casting."""
    return layer.b.cast(x, layer.dtype) if layer.policy and layer.dtype.is_float else x


def optional_bias(layer: Layer, *shape: int | None) -> Value | None:
    return layer.weight("bias", shape) if layer.config.get("use_bias", True) else None


def require_unquantised(layer: Layer) -> None:
    """LoRA needs nothing: Keras merges its factors into the weight that it saves."""
    layer.config.ignore("lora_rank", "lora_alpha")
    if layer.config.get("quantization_config") is not None:
        raise UnsupportedError("it is quantised; compile the model as it was before quantize()")


def require_inference(layer: Layer) -> None:
    if layer.training:
        raise UnsupportedError("it is called with training=True, so its output is random")
