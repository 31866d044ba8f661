"""The rules that every graph obeys."""

from __future__ import annotations

from collections.abc import Set

from irgraph.errors import IRError
from irgraph.ir import dims
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.op import free_sizes, result_types
from irgraph.ir.types import TensorType


def check_graph(graph: Graph) -> None:
    """Raise `IRError`, naming the node, unless the graph is well formed and well typed."""
    if len(set(graph.input_names)) != len(graph.inputs):
        raise IRError(f"the inputs {list(graph.input_names)} do not have distinct names")
    if not graph.outputs:
        raise IRError("the graph has no outputs")
    check_states(graph)
    _check_region(graph, frozenset())


def check_states(graph: Graph) -> None:
    inputs = dict(zip(graph.input_names, graph.inputs, strict=True))
    for name, state in graph.states.items():
        if name not in inputs or state.output not in graph.output_names:
            raise IRError(f"a state needs the input {name} and the output {state.output}")
        initial = TensorType(state.initial.dtype, state.initial.shape)
        if not initial.agrees_with(inputs[name].type):
            raise IRError(f"the state {name} is {inputs[name].type}, but starts as {initial}")


def _check_region(graph: Graph, outer_symbols: Set[str]) -> None:
    defined = set(graph.inputs)
    bound = set(outer_symbols)
    for value in graph.inputs:
        bound.update(size.name for size in value.shape if not isinstance(size, int) and size.name)
    for node in graph:
        bound.update(node.op.defined_symbols)
        try:
            _check_node(node, defined, bound)
        except IRError as error:
            raise IRError(f"at {node}: {error}") from None
        defined.update(node.results)
    for name, value in zip(graph.output_names, graph.outputs, strict=True):
        if value not in defined:
            raise IRError(f"the output {name} is not computed in the graph")


def _check_node(node: Node, defined: Set[Value], bound: Set[str]) -> None:
    for operand in node.op.operands:
        if operand not in defined:
            raise IRError(f"the operand {operand} is not defined before its use")
    for size in free_sizes(node.op):
        if unbound := dims.symbols(size) - bound:
            raise IRError(f"no input has the free size {min(unbound)}")
    inferred = result_types(node.op)
    if len(inferred) != len(node.results):
        raise IRError(f"the op has {len(inferred)} results")
    for value, type in zip(node.results, inferred, strict=True):
        if value.type is not type and not value.type.agrees_with(type):
            raise IRError(f"the result is declared {value.type}, but its operands give {type}")
    for region in node.op.regions:
        _check_region(region, bound)
