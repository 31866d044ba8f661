"""`keras.ops.add`, with which Keras 3 also adds biases and merges layers.

On TensorFlow, some releases take any second operand with one long axis for a bias. They lay it
along the last axis if that is as long, or else along axis 1, wherever its own shape puts it.
"""

from __future__ import annotations

from collections.abc import Sequence

from irgraph.errors import warn
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.model.releases import ALIGNED_BIAS, MOVED_BIAS
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value


def moved_shape(layer: Layer, x: Value, shape: Sequence[Dim]) -> tuple[Dim, ...] | None:
    """The shape that the layer's release gives a term of this shape before it adds it to x."""
    dialect, long = layer.dialect, [axis for axis, size in enumerate(shape) if size != 1]
    if len(long) != 1 or x.rank < 2 or dialect.backend not in ("", "tensorflow"):
        return None
    size = shape[long[0]]
    axis = next((axis for axis in (x.rank - 1, 1) if x.shape[axis] == size), None)
    if axis is None or not isinstance(size, int):
        return None
    moved = (size, *[1] * (x.rank - 1 - axis))
    is_in_place = len(shape) <= x.rank and tuple(shape[long[0] :]) == moved
    if is_in_place or not dialect.has(MOVED_BIAS) or dialect.has(ALIGNED_BIAS, layer.path):
        return None
    if not dialect.backend:
        warn(
            f"{layer.origin}: the file does not name its backend, and on TensorFlow this release "
            f"of Keras adds {size} numbers along the wrong axis, {axis}; it is read as "
            "TensorFlow's. From JAX or PyTorch, compile the live model"
        )
    return moved


def add(layer: Layer, x: Value, y: Value) -> Value:
    moved = moved_shape(layer, x, y.shape)
    return layer.b.add(x, layer.b.reshape(y, moved) if moved else y)
