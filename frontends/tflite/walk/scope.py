"""Running the operators of one subgraph on a builder."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from irgraph.errors import ModelError, Refusal, UnsupportedError
from irgraph.frontends.common.errors import blaming_the_model, errors_at
from irgraph.frontends.tflite.convert.operation import Complex
from irgraph.frontends.tflite.model.records import Model, Operator, TensorInfo
from irgraph.frontends.tflite.ops import find_converter
from irgraph.frontends.tflite.walk.operators import Item, convert
from irgraph.frontends.tflite.walk.states import States, Variables
from irgraph.ir.graph import Origin, Value
from irgraph.ir.tensors import Tensor
from irgraph.transform.builder import Builder

MAX_NESTING = 12
_FREE_STEPS, _STEPS_PER_OPERATOR = 2000, 32


class Skipped(Exception):
    """An operator needs the result of one that has been refused."""


class Walk:
    """What all scopes of one lifting share. `handlers` take the operators that need a scope."""

    def __init__(
        self, model: Model, states: States, handlers: Mapping[str, Callable[..., Sequence[Item]]]
    ) -> None:
        self.model, self.states, self.handlers = model, states, handlers
        self.refusals: list[Refusal] = []
        self.tables: dict[str, tuple[Tensor, Tensor]] = {}
        """The keys and the values of each hash table that has been filled."""
        count = sum(len(subgraph.operators) for subgraph in model.subgraphs)
        self._steps_left = _FREE_STEPS + _STEPS_PER_OPERATOR * count

    def step(self) -> None:
        """Subgraphs that each run the next one twice would never end."""
        self._steps_left -= 1
        if self._steps_left < 0:
            raise ModelError(f"its subgraphs unfold to over {_STEPS_PER_OPERATOR} times their size")


class Scope:
    """One run of a subgraph. `variables` has their values at the present point of it."""

    def __init__(self, walk: Walk, b: Builder, variables: Variables, depth: int = 0) -> None:
        if depth > MAX_NESTING:
            raise ModelError(f"its subgraphs nest deeper than the limit of {MAX_NESTING}")
        self.walk, self.b, self.variables, self.depth = walk, b, variables, depth
        self._items: dict[TensorInfo, Item] = {}
        self._failed: set[TensorInfo] = set()

    def give(self, tensor: TensorInfo, item: Item) -> None:
        """Set what a tensor holds, unless the user has already."""
        self._items.setdefault(tensor, item)

    def stored(self, tensor: TensorInfo) -> Item:
        """What a tensor holds, which for a quantised one is its levels."""
        if tensor not in self._items:
            if tensor in self._failed:
                raise Skipped
            if tensor.is_variable:
                return self._state(tensor)
            self._items[tensor] = self._constant(tensor)
        return self._items[tensor]

    def run(self, operators: Iterable[Operator]) -> None:
        for operator in operators:
            self.walk.step()
            self.b.origin = Origin(operator.name, operator.type)
            try:
                with errors_at(f"operator {operator}"):
                    self._record(operator, self._results(operator))
            except (UnsupportedError, Skipped) as error:
                self._failed.update(operator.outputs)
                if isinstance(error, UnsupportedError):
                    self.walk.refusals.append(Refusal(str(operator), str(error)))

    def call(
        self, index: int, b: Builder, arguments: Sequence[Item], variables: Variables
    ) -> list[Item]:
        """The outputs of another subgraph, which changes `variables` as it runs."""
        subgraph = self.walk.model.subgraphs[index]
        inner, origin = Scope(self.walk, b, variables, self.depth + 1), b.origin
        self.walk.step()
        for tensor, argument in zip(subgraph.inputs, arguments, strict=True):
            inner.give(tensor, argument)
        inner.run(subgraph.operators)
        b.origin = origin
        return list(map(inner.stored, subgraph.outputs))

    def _results(self, operator: Operator) -> Sequence[Item]:
        handler = self.walk.handlers.get(operator.type)
        converter = None if handler else find_converter(operator.type)
        if operator.has_unknown_options:
            raise UnsupportedError("it has an option that is newer than this version of irgraph")
        inputs = [self.stored(tensor) if tensor else None for tensor in operator.inputs]
        with blaming_the_model("its inputs and options do not fit"):
            if converter:
                return convert(operator, converter, self.b, inputs)
            return self.walk.handlers[operator.type](self, operator, *inputs)

    def _record(self, operator: Operator, results: Sequence[Item]) -> None:
        if len(results) < len(operator.outputs):
            raise ModelError(f"it gives {len(results)} outputs, not {len(operator.outputs)}")
        for position, (tensor, item) in enumerate(zip(operator.written, results, strict=False)):
            if isinstance(item, Value) and item.dtype is not tensor.dtype:
                raise UnsupportedError(f"it cannot give {tensor.dtype.value} from these inputs")
            if position < len(operator.outputs):
                self.give(tensor, item)
                if isinstance(item, Value) and item.node and not self.depth:
                    item.name = item.name or tensor.name
            elif isinstance(item, Value) and tensor in self.variables:
                self.variables[tensor] = self.b.reshape(item, tensor.shape)

    def _constant(self, tensor: TensorInfo) -> Item:
        b = self.b
        if tensor.data is None:
            dtype = tensor.dtype
            if 0 not in tensor.shape:  # An empty constant has no bytes to show that it is one.
                raise ModelError(f"the tensor {tensor.name} is read before anything has written it")
            return b.full(tensor.shape, 0, dtype)
        value = b.constant(tensor.data, weight=tensor.name if tensor.is_weight else "")
        if isinstance(tensor.type, str):
            return Complex(b.index(value, -1, 0), b.index(value, -1, 1))
        return value

    def _state(self, tensor: TensorInfo) -> Value:
        if self.depth:
            raise UnsupportedError("a stateful layer is not supported inside a branch or a loop")
        if tensor not in self.variables:
            self.variables[tensor] = self.walk.states.add_zeros(tensor)
        return self.variables[tensor]
