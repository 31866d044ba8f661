"""What `irgraph inspect` tells about a model, whether or not it compiles."""

from __future__ import annotations

from dataclasses import replace

from irgraph.errors import ModelError
from irgraph.frontends.tensorflow.model.nodes import TensorName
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
    lifting = Lifting(model, options)
    for node in switches:
        tensor, dtype = TensorName(node.name), node.attributes.get("dtype")
        if isinstance(dtype, DType) and tensor not in lifting.root.items:
            lifting.bind(Place(str(tensor), lifting.root, tensor), off_value(node))
    try:
        outputs = lifting.outputs()
    except ModelError:
        outputs = [Place(str(t), lifting.root, t) for t in likely_outputs(model.graph).tensors]
    outputs = [place for place in outputs if resolve(place.scope, place.tensor) is not DEAD]
    results = [lifting.result(place) for place in outputs]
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
        inputs={p.name: type_of(p, p.scope.items.get(p.tensor)) for p in inputs},
        outputs={p.name: type_of(p, item) for p, item in zip(outputs, results, strict=True)},
        training_switches=[f"{node.name}:0" for node in switches],
        parameter_count=sum(tensor.size for tensor in weights),
        unsupported=list(dict.fromkeys(f.refusal for f in lifting.failures(results) if f.refusal)),
    )
