"""What a model keeps between calls: resource variables, and the tensors of recurrent layers."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import TypeAlias

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.tflite.model.records import Model, TensorInfo
from irgraph.ir.graph import Graph, State, Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import TensorType
from irgraph.records import cached

Variable: TypeAlias = str | TensorInfo
"""A resource variable's name, or a tensor that its operator updates."""
Variables: TypeAlias = dict[Variable, Value]

MAX_STATE_ELEMENTS = 1 << 26


class States:
    """Each is an input of the graph and an output, such as "lstm/h" and "lstm/next_h"."""

    def __init__(self, model: Model, graph: Graph, taken: set[str]) -> None:
        self._model, self.graph, self._taken = model, graph, taken
        self._elements = 0
        self.inputs: Variables = {}

    def may_change(self, variable: Variable) -> bool:
        """Whether any signature assigns this resource variable, once it has been initialised."""
        return isinstance(variable, str) and not self._assigned.isdisjoint([variable, None])

    def initialise(self, name: str, value: Value) -> Value:
        if not self.may_change(name):
            return value
        if initial := ops.constant_tensor(value):
            return self._add(name, initial)
        spread = value.producer(ops.BroadcastTo)
        cells = ops.constant_array(spread.x) if spread else None
        if cells is None or (shape := value.type.static_shape) is None:
            raise UnsupportedError(f"the variable {name} must start as a constant")
        return self._add(name, Tensor(value.dtype, shape, partial(np.broadcast_to, cells, shape)))

    def add_zeros(self, tensor: TensorInfo) -> Value:
        zero = tensor.grid.zero_point.flat[0] if tensor.grid else 0
        fill = partial(np.full, tensor.shape, zero, tensor.dtype.numpy)
        return self._add(tensor, Tensor(tensor.dtype, tensor.shape, fill))

    def close(self, last: Variables, outputs: dict[str, Value]) -> None:
        """Set the outputs, with the next states after them. A state that is not used is dropped."""
        graph = self.graph
        given = Counter([*outputs.values(), *last.values()])
        for variable, first in list(self.inputs.items()):
            if last[variable] is first and given[first] == 1 and not first.user_count:
                graph.inputs.remove(self.inputs.pop(variable))
                del graph.states[first.name]
        following = {graph.states[v.name].output: last[each] for each, v in self.inputs.items()}
        graph.set_outputs(outputs | following)

    def _add(self, variable: Variable, initial: Tensor) -> Value:
        self._elements += initial.size
        if self._elements > MAX_STATE_ELEMENTS:
            raise UnsupportedError(f"the states are larger than {MAX_STATE_ELEMENTS} elements")
        own = variable if isinstance(variable, str) else variable.name
        layer, slash, role = (own or "variable").rpartition("/")
        while self._taken & {name := layer + slash + role, output := f"{layer}{slash}next_{role}"}:
            role += "_state"
        self._taken |= {name, output}
        self.graph.states[name] = State(initial, output)
        value = self.graph.add_input(name, TensorType(initial.dtype, initial.shape))
        return self.inputs.setdefault(variable, value)

    @cached
    def _assigned(self) -> set[str | None]:
        """None stands for a handle that was passed into a subgraph, and could be any."""
        subgraphs = self._model.subgraphs
        every = (operator for subgraph in subgraphs for operator in subgraph.operators)
        once = {i for operator in every if operator.type == "CALL_ONCE" for i in operator.subgraphs}
        return {
            name
            for index, subgraph in enumerate(subgraphs)
            for operator, name in subgraph.variable_uses().items()
            if index not in once and operator.type == "ASSIGN_VARIABLE"
        }
