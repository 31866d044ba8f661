"""The messages of an ONNX file, written without importing the onnx package, which takes a second.

The field numbers are those of onnx.proto.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeAlias

from irgraph.formats.protobuf_writer import Message
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType, TensorType
from irgraph.version import __version__

ELEMENT_TYPES = {
    DType.F32: 1,
    DType.U8: 2,
    DType.I8: 3,
    DType.U16: 4,
    DType.I16: 5,
    DType.I32: 6,
    DType.I64: 7,
    DType.STRING: 8,
    DType.BOOL: 9,
    DType.F16: 10,
    DType.F64: 11,
    DType.U32: 12,
    DType.U64: 13,
}

_DOMAIN_VERSIONS = {"ai.onnx.ml": 2}

OPSETS = range(13, 29)
# The first opset of each version of the file format. Runtimes refuse a version newer than theirs.
_FORMAT_VERSIONS = {13: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12, 25: 13, 28: 14}

Attribute: TypeAlias = "int | float | str | Body | Sequence[int] | Sequence[float] | Sequence[str]"


@dataclass(eq=False, slots=True)
class Wire:
    """A tensor in the file. Its name may change until the whole graph is written."""

    name: str


@dataclass(slots=True)
class Operator:
    """A node. An input that is None is left out. A type outside the standard has its domain."""

    type: str
    inputs: Sequence[Wire | None]
    outputs: Sequence[Wire]
    attributes: Mapping[str, Attribute]


@dataclass
class Body:
    """The main graph, or that of a loop."""

    name: str
    inputs: list[tuple[Wire, TensorType]] = field(default_factory=list)
    outputs: list[tuple[Wire, TensorType]] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)

    def domains(self) -> set[str]:
        """Those of the operators, besides the standard one."""
        own = {operator.type.rpartition(".")[0] for operator in self.operators} - {""}
        attributes = (each for operator in self.operators for each in operator.attributes.values())
        return own.union(*(each.domains() for each in attributes if type(each) is Body))

    def wires(self) -> Iterator[Wire]:
        """Every wire that this graph or a loop in it defines."""
        yield from (wire for wire, _ in self.inputs)
        for operator in self.operators:
            yield from operator.outputs
            for attribute in operator.attributes.values():
                if isinstance(attribute, Body):
                    yield from attribute.wires()


@dataclass(frozen=True)
class Model:
    """Everything in a file. The constants of loops are kept with those of the main graph."""

    body: Body
    constants: Mapping[Wire, Tensor]
    opset: int
    metadata: Mapping[str, str]

    def message(self, locate: Callable[[Tensor], Mapping[str, str] | None]) -> Message:
        """A ModelProto. `locate` says where a tensor is stored, if that is outside the file."""
        graph = _graph(self.body)
        for wire, tensor in self.constants.items():
            graph.nested(5, _tensor(wire.name, tensor, locate(tensor)))
        version = max(v for first, v in _FORMAT_VERSIONS.items() if first <= self.opset)
        model = Message().integer(1, version).text(2, "irgraph").text(3, __version__)
        model.nested(7, graph).nested(8, Message().text(1, "").integer(2, self.opset))
        for name in sorted(self.body.domains()):
            model.nested(8, Message().text(1, name).integer(2, _DOMAIN_VERSIONS.get(name, 1)))
        return model.nested(14, *_entries(self.metadata))


def _entries(mapping: Mapping[str, str]) -> Iterator[Message]:
    return (Message().text(1, key).text(2, value) for key, value in mapping.items())


def _graph(body: Body) -> Message:
    graph = Message()
    for operator in body.operators:
        graph.nested(1, _node(operator))
    graph.text(2, body.name)
    graph.nested(11, *(_value_info(*pair) for pair in body.inputs))
    return graph.nested(12, *(_value_info(*pair) for pair in body.outputs))


def _node(operator: Operator) -> Message:
    inputs = ["" if wire is None else wire.name for wire in operator.inputs]
    while inputs and not inputs[-1]:
        inputs.pop()
    node = Message().text(1, *inputs).text(2, *(wire.name for wire in operator.outputs))
    domain, _, kind = operator.type.rpartition(".")
    node.text(3, operator.outputs[0].name).text(4, kind)
    if domain:
        node.text(7, domain)
    for name, value in operator.attributes.items():
        items = value if isinstance(value, list | tuple) else ()
        repeats = items and all(type(item) is int for item in items)
        node.nested(5, _integers(name, *items) if repeats else _attribute(name, value))
    return node


@lru_cache(1 << 8)
def _integers(name: str, *numbers: int) -> Message:
    """Nearly every convolution has the same strides, pads and dilations as some other."""
    return _attribute(name, numbers)


def _attribute(name: str, value: Attribute) -> Message:
    message = Message().text(1, name)
    if isinstance(value, float):
        return message.real(2, value).integer(20, 1)
    if isinstance(value, str):
        return message.text(4, value).integer(20, 3)
    if isinstance(value, Body):
        return message.nested(6, _graph(value)).integer(20, 5)
    if not isinstance(value, Sequence):
        return message.integer(3, value).integer(20, 2)
    if isinstance(value[0], float):
        return message.real(7, *map(float, value)).integer(20, 6)
    if isinstance(value[0], str):
        return message.text(9, *map(str, value)).integer(20, 8)
    return message.integer(8, *map(int, value)).integer(20, 7)


def _tensor(name: str, tensor: Tensor, location: Mapping[str, str] | None) -> Message:
    message = Message().integer(1, *tensor.shape).integer(2, ELEMENT_TYPES[tensor.dtype])
    message.text(8, name)
    if tensor.dtype is DType.STRING:
        return message.text(6, *tensor.load().flat)
    if location is None:
        return message.raw(9, tensor)
    return message.nested(13, *_entries(location)).integer(14, 1)


def _value_info(wire: Wire, type: TensorType) -> Message:
    sizes = (
        Message().integer(1, size) if isinstance(size, int) else Message().text(2, str(size))
        for size in type.shape
    )
    tensor = Message().integer(1, ELEMENT_TYPES[type.dtype]).nested(2, Message().nested(1, *sizes))
    return Message().text(1, wire.name).nested(2, Message().nested(1, tensor))
