"""What `irgraph inspect` tells about a Keras model, whether or not it compiles."""

from __future__ import annotations

from collections import Counter
from typing import Any

from irgraph.errors import IRError, ModelError
from irgraph.frontends.common.errors import errors_at
from irgraph.frontends.keras.convert.lifting import Lifting
from irgraph.frontends.keras.convert.session import Tracer
from irgraph.frontends.keras.model.records import Model
from irgraph.options import LoadOptions
from irgraph.stages import ModelInfo

_UNKNOWN = "?"


def describe(model: Model, options: LoadOptions, trace: Tracer) -> ModelInfo:
    layers = model.root.walk()
    tensors = {weight.tensor for spec in layers for weight in spec.weights}
    metadata: dict[str, Any] = {"layers": dict(Counter(s.kind for s in layers[1:]).most_common())}
    with errors_at(model.location):
        lifting = Lifting(model, options, trace)
    # Without weights, most layers fail for want of them, and only refusals mean anything.
    lifting.session.guessing = not model.has_weights
    try:
        lifting.run()
    except (IRError, ModelError) as error:
        metadata["problem"] = str(error)
    graph = lifting.graph
    inputs = {value.name: str(value.type) for value in graph.inputs}
    if lifting.session.guessing or not graph.outputs:
        outputs = dict.fromkeys(options.outputs or lifting.boundary.outputs, _UNKNOWN)
    else:
        outputs = {n: str(y.type) for n, y in zip(graph.output_names, graph.outputs, strict=True)}
    dialect = model.dialect
    backend = f" on {dialect.backend}" if dialect.backend else ""
    return ModelInfo(
        format=model.format,
        written_by=f"Keras {dialect.release or dialect.major}{backend}",
        inputs=inputs or dict.fromkeys(lifting.boundary.inputs, _UNKNOWN),
        outputs=outputs,
        parameter_count=sum(tensor.size for tensor in tensors) if model.has_weights else None,
        unsupported=tuple(lifting.session.refusals),
        metadata=metadata,
    )
