"""What `irgraph inspect` tells about a model, whether or not it compiles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from irgraph.errors import ModelError
from irgraph.frontends.tensorflow.model.nodes import TensorName, TFNode
from irgraph.frontends.tensorflow.model.records import TFModel
from irgraph.frontends.tensorflow.scopes.scope import DEAD
from irgraph.frontends.tensorflow.walk.candidates import data_entries, likely_outputs
from irgraph.frontends.tensorflow.walk.lifting import Lifting
from irgraph.frontends.tensorflow.walk.lookup import Place
from irgraph.frontends.tensorflow.walk.placeholders import (
    declared_type,
    is_training_switch,
    off_value,
)
from irgraph.frontends.tensorflow.walk.walker import resolve
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.options import LoadOptions
from irgraph.stages import ModelInfo


def describe(model: TFModel, options: LoadOptions) -> ModelInfo:
    """Training switches count as off, and the outputs are the likely ones unless they are named."""
    nodes = model.graph.nodes
    switches = [node for node in nodes.values() if is_training_switch(node)]
    if model.signatures and not model.signature:
        model = replace(model, signature=next(iter(model.signatures.values())))
    lifting, outputs = _start(model, options, switches)
    if rewritten := lifting.without_assignments(outputs):
        lifting, outputs = _start(rewritten, options, switches)
    outputs = [place for place in outputs if resolve(place.scope, place.tensor) is not DEAD]
    results = [lifting.result(place) for place in outputs]
    failures = lifting.failures(results)
    states = {name: str(value.type) for name, value in lifting.states.changing()}
    entries = [] if outputs else [TensorName(node.name) for node in data_entries(model.graph)]
    inputs = [*lifting.inputs, *lifting.met_in_order()]
    inputs += (Place(str(tensor), lifting.root, tensor) for tensor in entries)

    def type_of(place: Place, item: object) -> str:
        if isinstance(item, Value):
            return str(item.type)
        function, port = place.scope.function, place.tensor.port
        return str(declared_type(function, place.node, port, model.producer))

    weights = {stored.tensor for stored in lifting.root.walk.reached if stored.name}
    return ModelInfo(
        format=f"TensorFlow {model.format}",
        written_by=model.written_by,
        signatures=list(model.signatures),
        inputs={p.name: type_of(p, p.scope.items.get(p.tensor)) for p in inputs}
        | {name: type for (name, _), type in states.items()},
        outputs={p.name: type_of(p, item) for p, item in zip(outputs, results, strict=True)}
        | {name: type for (_, name), type in states.items()},
        training_switches=[f"{node.name}:0" for node in switches],
        parameter_count=sum(tensor.size for tensor in weights),
        unsupported=list(dict.fromkeys(f.refusal for f in failures if f.refusal)),
    )


def _start(
    model: TFModel, options: LoadOptions, switches: Sequence[TFNode]
) -> tuple[Lifting, list[Place]]:
    lifting = Lifting(model, options)
    for node in switches:
        tensor, dtype = TensorName(node.name), node.attributes.get("dtype")
        if isinstance(dtype, DType) and tensor not in lifting.root.items:
            lifting.bind(Place(str(tensor), lifting.root, tensor), off_value(node))
    try:
        return lifting, lifting.outputs()
    except ModelError:
        likely = likely_outputs(model.graph).tensors
        return lifting, [Place(str(tensor), lifting.root, tensor) for tensor in likely]
