"""`keras.ops.take`, with which Keras 3 also looks up embeddings."""

from __future__ import annotations

from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.model.releases import UNCLIPPED_TAKE
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value


def as_taken(layer: Layer, indices: Value, size: Dim) -> Value:
    """The indices as the layer's release reads them. On TensorFlow, early ones clip them."""
    b, dialect = layer.b, layer.dialect
    is_early = dialect.major == 3 and not dialect.has(UNCLIPPED_TAKE)
    if not is_early or dialect.backend not in ("", "tensorflow"):
        return indices
    return b.minimum(b.maximum(indices, 0), size - 1)
