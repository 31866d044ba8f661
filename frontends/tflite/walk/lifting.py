"""The graph of a selected part: its inputs, its outputs and its states."""

from __future__ import annotations

from irgraph.errors import UnsupportedError
from irgraph.frontends.common.selection import checked_constant
from irgraph.frontends.tflite.model.records import Model
from irgraph.frontends.tflite.walk.control import HANDLERS
from irgraph.frontends.tflite.walk.operators import Item
from irgraph.frontends.tflite.walk.scope import Scope, Walk
from irgraph.frontends.tflite.walk.selection import Part
from irgraph.frontends.tflite.walk.states import States
from irgraph.ir.graph import Graph, Value
from irgraph.options import LoadOptions, input_type
from irgraph.transform.builder import Builder
from irgraph.transform.dead_code import remove_dead_code


def lift(model: Model, part: Part, options: LoadOptions) -> tuple[Graph, States]:
    graph = Graph(model.name)
    graph.metadata.update(part.metadata(model))
    b = Builder(graph, relabel=True)
    states = States(model, graph, {*part.inputs, *part.outputs})
    scope = Scope(Walk(model, states, HANDLERS), b, {})
    for name, tensor in part.inputs.items():
        given = options.inputs.get(name)
        type = input_type(name, tensor.dtype, tensor.declared, given, batch_first=True)
        scope.give(tensor, graph.add_input(name, type))
    for name, tensor in part.consts.items():
        array = checked_constant(name, options.consts[name], tensor.dtype, tensor.declared, True)
        shape = [n or size for n, size in zip(tensor.declared, array.shape, strict=True)]
        scope.give(tensor, b.broadcast_to(b.constant(array, tensor.dtype), shape))
    scope.run(part.operators)
    if refusals := scope.walk.refusals:
        raise UnsupportedError.listing(f"{model.name} has unsupported operators", refusals)
    outputs = {name: _output(name, scope.stored(tensor)) for name, tensor in part.outputs.items()}
    states.close(scope.variables, outputs)
    remove_dead_code(graph)
    return graph, states


def _output(name: str, item: Item) -> Value:
    if not isinstance(item, Value):
        raise UnsupportedError(
            f"the output {name} is not a tensor of real numbers; choose others with --output"
        )
    return item
