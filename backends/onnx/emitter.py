"""Walks a graph, has each op written, and names the tensors."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from irgraph.backends.common.names import Namespace
from irgraph.backends.common.reshaping import copy_and_infer, unit_axes
from irgraph.backends.common.sizes import Arithmetic, RunTimeSizes
from irgraph.backends.onnx.schema import ELEMENT_TYPES, Attribute, Body, Model, Operator, Wire
from irgraph.backends.onnx.table import TABLE
from irgraph.ir.dims import Dim, Shape
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.op import Op
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType
from irgraph.transform.builder import expand

# Constants up to this size are shared by content, and larger ones by identity.
_COMPARED_BYTES = 256


def emit_model(graph: Graph, opset: int) -> Model:
    e = Emitter(graph, _File(opset))
    e.emit_graph([e.declare_input(value) for value in graph.inputs])
    interface = [wire for wire, _ in (*e.body.inputs, *e.body.outputs)]
    constants = _used_constants(e.file.constants, e.body)
    _make_names_unique([*interface, *e.body.wires(), *constants])
    metadata = {key: json.dumps(value) for key, value in graph.metadata.items()}
    return Model(e.body, constants, opset, metadata)


@dataclass
class _File:
    """What the main graph and its loops share."""

    opset: int
    constants: dict[Wire, Tensor] = field(default_factory=dict)
    by_key: dict[Hashable, Wire] = field(default_factory=dict)


class Emitter:
    """Collects the operators of one graph. A `Value` may stand wherever a wire is expected."""

    def __init__(self, graph: Graph, file: _File, outer: Emitter | None = None) -> None:
        self.file = file
        self.opset = file.opset
        self.body = Body(graph.name or "model")
        self.sizes: _Sizes = _Sizes(self, graph, outer.sizes if outer else None)
        self.node: Node
        """The node that is being written."""
        self._graph = graph
        self._is_loop = outer is not None
        self._wires: dict[Value, Wire] = {}
        self._written: set[Node] = set()
        self._unnamed: set[Wire] = set()
        self._prefix = ""

    def __getitem__(self, value: Value | Wire) -> Wire:
        return self._wires[value] if isinstance(value, Value) else value

    def op(self, type: str, *inputs: Value | Wire | None, **attributes: Attribute) -> Wire:
        """Add an operator with one output."""
        return self.op_with_outputs(1, type, *inputs, **attributes)[0]

    def op_with_outputs(
        self, count: int, type: str, *inputs: Value | Wire | None, **attributes: Attribute
    ) -> list[Wire]:
        """Add an operator with `count` outputs."""
        outputs = [Wire(self._prefix + type) for _ in range(count)]
        wires = [None if each is None else self[each] for each in inputs]
        self.body.operators.append(Operator(type, wires, outputs, attributes))
        self._unnamed.update(outputs)
        return outputs

    def tensor(self, data: Tensor, name: str = "") -> Wire:
        """A constant. One that is asked for again is stored once."""
        key = data.identity
        if data.nbytes <= _COMPARED_BYTES and not name:
            key = (data.dtype, data.shape, data.content())
        return self.derived(key, data, name)

    def derived(self, key: Hashable, data: Tensor, name: str = "") -> Wire:
        """A constant that stands for all others with the same key."""
        if key not in self.file.by_key:
            wire = self.file.by_key[key] = Wire(name or f"{self._prefix}constant")
            self.file.constants[wire] = data
        return self.file.by_key[key]

    def literal(self, numbers: ArrayLike, dtype: DType) -> Wire:
        with np.errstate(over="ignore"):
            return self.tensor(Tensor.of(np.asarray(numbers).astype(dtype.numpy)))

    def integers(self, numbers: int | Sequence[int]) -> Wire:
        return self.literal(numbers, DType.I64)

    def integer_reciprocal(self, divisor: Value | Wire, dtype: DType, rank: int) -> Wire:
        """Not Div(1, n), for ONNX Runtime turns (1 / n) * m into m / n even with integers."""
        return self.op(
            "Neg", self.op("Div", self.literal(np.full((1,) * rank, -1), dtype), divisor)
        )

    def cast(self, x: Value | Wire, dtype: DType) -> Wire:
        if isinstance(x, Value) and x.dtype is dtype:
            return self[x]
        return self.op("Cast", x, to=ELEMENT_TYPES[dtype])

    def squeeze(self, x: Value | Wire, *axes: int) -> Wire:
        return self.op("Squeeze", x, self.integers(axes)) if axes else self[x]

    def unsqueeze(self, x: Value | Wire, *axes: int) -> Wire:
        return self.op("Unsqueeze", x, self.integers(axes)) if axes else self[x]

    def reduce(self, type: str, x: Value | Wire, axes: Sequence[int]) -> Wire:
        """The axes are kept."""
        if self.opset >= 18 or type == "ReduceSum":
            return self.op(type, x, self.integers(axes), keepdims=1)
        return self.op(type, x, axes=tuple(axes), keepdims=1)

    def reshape(self, x: Value | Wire, source: Shape, target: Shape) -> Wire:
        """Reads sizes at run time only if no fixed shape says the same."""
        if (codes := copy_and_infer(source, target)) is not None:
            return self.op("Reshape", x, self.integers(codes))
        if (changes := unit_axes(source, target)) is not None:
            return self.unsqueeze(self.squeeze(x, *changes[0]), *changes[1])
        literal_zeros = {"allowzero": 1} if self.opset >= 14 else {}
        return self.op("Reshape", x, self.sizes.vector(target), **literal_zeros)

    def decomposed(self, op: Op) -> Wire:
        """Write a composite op's decomposition, all of whose ops must be in the table."""
        graph = expand(op)
        self._wires.update(zip(graph.inputs, map(self.__getitem__, op.operands), strict=True))
        for node in graph:
            self._emit(node)
        return self[graph.outputs[0]]

    def loop_body(self, graph: Graph, captures: Sequence[Value]) -> Body:
        """A nested graph, whose last inputs are values of this one."""
        inner = Emitter(graph, self.file, self)
        own = graph.inputs[: len(graph.inputs) - len(captures)]
        inner.emit_graph([*map(inner.declare_input, own), *map(self.__getitem__, captures)])
        return inner.body

    def declare_input(self, value: Value) -> Wire:
        self.body.inputs.append((Wire(value.name or "input"), value.type))
        return self.body.inputs[-1][0]

    def bind(self, node: Node, results: Wire | Sequence[Wire | None]) -> None:
        """Note a node's results. A function that writes a later node as well calls this for it."""
        self._written.add(node)
        wires = [results] if isinstance(results, Wire) else results
        for value, wire in zip(node.results, wires, strict=True):
            if wire is not None:
                self._wires[value] = wire
                if value.name and wire in self._unnamed:
                    self._unnamed.remove(wire)
                    wire.name = value.name

    def is_pending(self, node: Node) -> bool:
        return node is not self.node and node not in self._written

    def emit_graph(self, inputs: Sequence[Wire]) -> None:
        self._wires.update(zip(self._graph.inputs, inputs, strict=True))
        for node in self._graph:
            if node not in self._written:
                self.node = node
                origin = node.origin
                # TFLite joins the names of all that it has fused, which can outweigh the weights.
                path = (*origin.scope, origin.name.partition(";")[0], "") if origin else ()
                self._prefix = "/".join(path)
                self._emit(node)
        self._declare_outputs()

    def _emit(self, node: Node) -> None:
        self.bind(node, TABLE.entry(node.op, self.opset).write(node.op, self))

    def _declare_outputs(self) -> None:
        renamable = {wire for operator in self.body.operators for wire in operator.outputs}
        for name, value in zip(self._graph.output_names, self._graph.outputs, strict=True):
            wire = self[value]
            is_namesake_input = value.node is None and value.name == name and not self._is_loop
            if wire not in renamable and not is_namesake_input:
                wire = self.op("Identity", wire)
            renamable.discard(wire)
            wire.name = name
            self.body.outputs.append((wire, value.type))


class _Sizes(RunTimeSizes[Wire]):
    def __init__(self, e: Emitter, graph: Graph, outer: _Sizes | None) -> None:
        super().__init__(graph, outer)
        self._e = e
        self._shapes: dict[Value, Wire] = {}

    def scalar(self, size: Dim) -> Wire:
        e = self._e
        return e.integers(size) if isinstance(size, int) else e.squeeze(self.vector([size]), 0)

    def _literal(self, numbers: Sequence[int]) -> Wire:
        return self._e.integers(numbers)

    def _extent(self, value: Value, axis: int) -> Wire:
        if value not in self._shapes:
            self._shapes[value] = self._e.op("Shape", value)
        return self._e.op("Gather", self._shapes[value], self._literal([axis]))

    def _joined(self, parts: Sequence[Wire]) -> Wire:
        return self._e.op("Concat", *parts, axis=0)

    def _apply(self, operator: Arithmetic, left: Wire, right: Wire) -> Wire:
        if operator == "Div" and left is self._literal([1]):
            return self._e.integer_reciprocal(right, DType.I64, 1)
        return self._e.op(operator, left, right)


def _used_constants(constants: dict[Wire, Tensor], body: Body) -> dict[Wire, Tensor]:
    """Without those that an op stored in another form."""
    read: set[Wire | None] = set()
    pending = [body]
    while pending:
        for operator in pending.pop().operators:
            read.update(operator.inputs)
            pending += [each for each in operator.attributes.values() if isinstance(each, Body)]
    return {wire: tensor for wire, tensor in constants.items() if wire in read}


def _make_names_unique(wires: Iterable[Wire]) -> None:
    """The first wire to want a name keeps it, and later ones get a number."""
    distinct = dict.fromkeys(wires)
    owners = {wire.name: wire for wire in reversed(distinct)}
    names = Namespace(owners)
    for wire in distinct:
        if owners[wire.name] is not wire:
            wire.name = names.claim(wire.name)
