"""Lifting a model for its weights alone, past the layers that have none and cannot be compiled."""

from __future__ import annotations

from typing import Any

from irgraph.errors import UnsupportedError
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.convert.lifting import Lifting
from irgraph.frontends.keras.convert.session import Session, Tracer
from irgraph.frontends.keras.model.records import Model
from irgraph.frontends.keras.model.trees import leaves
from irgraph.ir.graph import Graph, Value
from irgraph.ir.types import DType
from irgraph.ops.gap import Gap
from irgraph.options import LoadOptions


def lift_with_gaps(model: Model, options: LoadOptions, trace: Tracer) -> Graph | None:
    lifting = Lifting(model, options, trace)
    lifting.session = _GapSession(lifting.graph, model.dialect, options, trace)
    graph = lifting.run()
    return None if lifting.session.guessing else graph


class _GapSession(Session):
    def convert(self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return super().convert(layer, args, kwargs)
        except UnsupportedError:
            values = [leaf for leaf in leaves([args, kwargs]) if isinstance(leaf, Value)]
            if not values or any(spec.weights for spec in layer.spec.walk()):
                raise
        dtype = values[0].dtype if values[0].dtype.is_float else DType.F32
        return layer.b.emit(Gap.of(layer.b.graph, values, dtype, _shape(layer, values[0])))


def _shape(layer: Layer, x: Value) -> list[int | None]:
    """What the file says. Otherwise the shape is taken to stay, which the next layer checks."""
    stated = layer.spec.output_shape
    sizes = stated if isinstance(stated, list | tuple) else x.shape
    return [size if isinstance(size, int) else None for size in sizes]
