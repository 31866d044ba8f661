"""Walks a graph, has each op spelled, and names the tensors."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from irgraph.backends.common.reshaping import copy_and_infer, unit_axes
from irgraph.backends.onnx.schema import ELEMENT_TYPES, Attribute, Body, Model, Operator, Wire
from irgraph.backends.onnx.sizes import SizeWriter
from irgraph.backends.onnx.table import SPELLINGS
from irgraph.ir.dims import Shape
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.op import Op
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType
from irgraph.transform.evaluation import expand

# Constants up to this size are shared by content, and larger ones by identity.
_COMPARED_BYTES = 256


def spell_model(graph: Graph, opset: int) -> Model:
    w = Writer(graph, _File(opset))
    w.spell([w.declare_input(value) for value in graph.inputs])
    interface = [wire for wire, _ in (*w.body.inputs, *w.body.outputs)]
    constants = _used_constants(w.file.constants, w.body)
    _make_names_unique([*interface, *w.body.wires(), *constants])
    metadata = {key: json.dumps(value) for key, value in graph.metadata.items()}
    return Model(w.body, constants, opset, metadata)


@dataclass
class _File:
    """What the main graph and its loops share."""

    opset: int
    constants: dict[Wire, Tensor] = field(default_factory=dict)
    by_key: dict[Hashable, Wire] = field(default_factory=dict)


class Writer:
    """Collects the operators of one graph. A `Value` may stand wherever a wire is expected."""

    def __init__(self, graph: Graph, file: _File, outer: Writer | None = None) -> None:
        self.file = file
        self.opset = file.opset
        self.body = Body(graph.name or "model")
        self.sizes: SizeWriter = SizeWriter(self, graph, outer.sizes if outer else None)
        self.current: Node
        """The node that is being spelled."""
        self._graph = graph
        self._is_loop = outer is not None
        self._wires: dict[Value, Wire] = {}
        self._spelled: set[Node] = set()
        self._unnamed: set[Wire] = set()
        self._prefix = ""

    def __getitem__(self, value: Value | Wire) -> Wire:
        return self._wires[value] if isinstance(value, Value) else value

    def node(self, type: str, *inputs: Value | Wire | None, **attributes: Attribute) -> Wire:
        """Add an operator with one output."""
        return self.nodes(type, 1, *inputs, **attributes)[0]

    def nodes(
        self, type: str, count: int, *inputs: Value | Wire | None, **attributes: Attribute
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
            key = (data.dtype, data.shape, data.load().tobytes())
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

    def cast(self, x: Value | Wire, dtype: DType) -> Wire:
        if isinstance(x, Value) and x.dtype is dtype:
            return self[x]
        return self.node("Cast", x, to=ELEMENT_TYPES[dtype])

    def squeeze(self, x: Value | Wire, *axes: int) -> Wire:
        return self.node("Squeeze", x, self.integers(axes)) if axes else self[x]

    def unsqueeze(self, x: Value | Wire, *axes: int) -> Wire:
        return self.node("Unsqueeze", x, self.integers(axes)) if axes else self[x]

    def reshape(self, x: Value | Wire, source: Shape, target: Shape) -> Wire:
        """Reads sizes at run time only if no fixed spelling says the same."""
        if (codes := copy_and_infer(source, target)) is not None:
            return self.node("Reshape", x, self.integers(codes))
        if (changes := unit_axes(source, target)) is not None:
            return self.unsqueeze(self.squeeze(x, *changes[0]), *changes[1])
        literal_zeros = {"allowzero": 1} if self.opset >= 14 else {}
        return self.node("Reshape", x, self.sizes.vector(target), **literal_zeros)

    def decomposed(self, op: Op) -> Wire:
        """Spell a composite op's decomposition, all of whose ops must have spellings."""
        graph = expand(op)
        self._wires.update(zip(graph.inputs, map(self.__getitem__, op.operands), strict=True))
        for node in graph:
            self.bind(node, SPELLINGS[type(node.op)].write(node.op, self))
        return self[graph.outputs[0]]

    def loop_body(self, graph: Graph, captures: Sequence[Value]) -> Body:
        """A nested graph, whose last inputs are values of this one."""
        inner = Writer(graph, self.file, self)
        own = graph.inputs[: len(graph.inputs) - len(captures)]
        inner.spell([*map(inner.declare_input, own), *map(self.__getitem__, captures)])
        return inner.body

    def declare_input(self, value: Value) -> Wire:
        self.body.inputs.append((Wire(value.name or "input"), value.type))
        return self.body.inputs[-1][0]

    def bind(self, node: Node, results: Wire | Sequence[Wire | None]) -> None:
        """Note a node's results. A spelling that covers a later node as well calls this for it."""
        self._spelled.add(node)
        wires = [results] if isinstance(results, Wire) else results
        for value, wire in zip(node.results, wires, strict=True):
            if wire is not None:
                self._wires[value] = wire
                if value.name and wire in self._unnamed:
                    self._unnamed.remove(wire)
                    wire.name = value.name

    def is_pending(self, node: Node) -> bool:
        return node is not self.current and node not in self._spelled

    def spell(self, inputs: Sequence[Wire]) -> None:
        self._wires.update(zip(self._graph.inputs, inputs, strict=True))
        for node in self._graph:
            if node not in self._spelled:
                self.current = node
                origin = node.origin
                self._prefix = "/".join((*origin.scope, origin.name, "")) if origin else ""
                self.bind(node, SPELLINGS[type(node.op)].write(node.op, self))
        self._declare_outputs()

    def _declare_outputs(self) -> None:
        renamable = {wire for operator in self.body.operators for wire in operator.outputs}
        for name, value in zip(self._graph.output_names, self._graph.outputs, strict=True):
            wire = self[value]
            is_namesake_input = value.node is None and value.name == name and not self._is_loop
            if wire not in renamable and not is_namesake_input:
                wire = self.node("Identity", wire)
            renamable.discard(wire)
            wire.name = name
            self.body.outputs.append((wire, value.type))


def _used_constants(constants: dict[Wire, Tensor], body: Body) -> dict[Wire, Tensor]:
    """Without those that a spelling stored in another form."""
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
    wanted = {wire.name for wire in distinct}
    seen: Counter[str] = Counter()
    for wire in distinct:
        name = wire.name
        if seen[name]:
            while f"{name}_{seen[name]}" in wanted:
                seen[name] += 1
            wire.name = f"{name}_{seen[name]}"
        seen[name] += 1
