"""From protobuf messages to the records of `nodes`. Whatever is never looked at is not decoded."""

from __future__ import annotations

import math
from collections.abc import ItemsView, Iterable, Iterator, Mapping
from sys import intern
from typing import Any

import numpy as np

from irgraph.errors import ModelError
from irgraph.frontends.common.errors import errors_at
from irgraph.frontends.tensorflow.files.parsing import Storage
from irgraph.frontends.tensorflow.files.result_names import LEADING_LISTS, RESULT_NAMES
from irgraph.frontends.tensorflow.files.schema import DATA_TYPES, REFERENCE_OFFSET
from irgraph.frontends.tensorflow.model.nodes import (
    ComplexNumbers,
    DeclaredShape,
    ForeignType,
    Function,
    TensorName,
    TFNode,
)
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType

MAX_NODES = 1_000_000
MAX_REPEATED_ELEMENTS = 1 << 26
"""How many elements a model's constants may have by repeating a value instead of storing it."""
MAX_RANK = 32

_FLOATS = {"bfloat16": DType.BF16, "half": DType.F16, "float": DType.F32, "double": DType.F64}
_DTYPES = {dtype.value: dtype for dtype in DType} | _FLOATS
# Quantised tensors are plain levels. The op that reads one is given its range.
_DTYPES |= {f"q{name}": DType(name) for name in ("int8", "uint8", "int16", "uint16")}
_COMPLEX_PARTS = {
    "complex64": (DType.F32, "scomplex_val"),
    "complex128": (DType.F64, "dcomplex_val"),
}
_VALUE_FIELDS = {
    DType.BF16: "half_val",
    DType.F16: "half_val",
    DType.F32: "float_val",
    DType.F64: "double_val",
    DType.I64: "int64_val",
    DType.U32: "uint32_val",
    DType.U64: "uint64_val",
    DType.BOOL: "bool_val",
}


def decode_dtype(number: int) -> DType | ForeignType:
    index = number % REFERENCE_OFFSET
    name = DATA_TYPES[index] if index < len(DATA_TYPES) else f"number {number}"
    return _DTYPES.get(name) or ForeignType(name)


def decode_shape(message: Any) -> DeclaredShape:
    if message.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in message.dim)


def decode_fixed_shape(message: Any) -> tuple[int, ...]:
    """The shape of a stored tensor."""
    shape = tuple([dim.size for dim in message.dim])
    # NumPy refuses absurd sizes even beside a size of 0.
    extent = math.prod(filter(None, shape[:MAX_RANK]))
    if len(shape) > MAX_RANK or min(shape, default=0) < 0 or extent >= 1 << 56:
        raise ModelError(f"a tensor cannot have the shape {list(shape[:MAX_RANK])}")
    return shape


def decode_graph(graph_def: Any, storage: Storage) -> Function:
    return Function("", _by_name(_decode_nodes(graph_def.node, storage, None)))


class Library(Mapping[str, Function]):
    """A graph's functions by name. A SavedModel has many that only training would call."""

    def __init__(self, graph_def: Any, storage: Storage) -> None:
        self._messages = {each.signature.name: each for each in graph_def.library.function}
        self._storage = storage
        self._decoded: dict[str, Function] = {}

    def __getitem__(self, name: str) -> Function:
        if name not in self._decoded:
            self._decoded[name] = self._decode(name, self._messages[name])
        return self._decoded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._messages

    def __iter__(self) -> Iterator[str]:
        return iter(self._messages)

    def __len__(self) -> int:
        return len(self._messages)

    def _decode(self, name: str, message: Any) -> Function:
        results = {node.name: self._result_names(node) for node in message.node_def}
        arguments = (
            TFNode(argument.name, "_Arg", attributes={"index": index})
            for index, argument in enumerate(message.signature.input_arg)
        )
        nodes = _by_name([*arguments, *_decode_nodes(message.node_def, self._storage, results)])
        returned = {entry.key: entry.value for entry in message.ret}
        outputs = [output.name for output in message.signature.output_arg]
        if missing := set(outputs) - set(returned):
            raise ModelError(f"the function {name} does not return its output {min(missing)}")
        return Function(name, nodes, tuple(_tensor(returned[key], results) for key in outputs))

    def _result_names(self, node: Any) -> list[str]:
        """A name for each port."""
        if node.op in self._messages:
            return [output.name for output in self._messages[node.op].signature.output_arg]
        names = RESULT_NAMES.get(node.op, "").split()
        if key := LEADING_LISTS.get(node.op):
            length = next((entry.value.i for entry in node.attr if entry.key == key), 1)
            return names[:1] * min(length, MAX_RANK) + names[1:]
        return names


def _decode_nodes(
    messages: Any, storage: Storage, results: Mapping[str, list[str]] | None
) -> Iterator[TFNode]:
    if len(messages) > MAX_NODES:
        raise ModelError(f"the graph has {len(messages)} nodes; the limit is {MAX_NODES}")
    known: dict[bytes, Any] = {}
    for message in messages:
        inputs, controls = [], []
        for edge in message.input[:]:
            if edge.startswith("^"):
                controls.append(edge[1:])
            else:
                inputs.append(_tensor(edge, results) if ":" in edge else TensorName(edge))
        attributes = _Attributes(message, storage, known)
        yield TFNode(message.name, intern(message.op), tuple(inputs), attributes, tuple(controls))


def _by_name(nodes: Iterable[TFNode]) -> dict[str, TFNode]:
    by_name: dict[str, TFNode] = {}
    for node in nodes:
        if by_name.setdefault(node.name, node) is not node:
            raise ModelError(f"two nodes are called {node.name}")
    return by_name


def _tensor(edge: str, results: Mapping[str, list[str]] | None) -> TensorName:
    """In a function, an edge is "node:result:index" or the name of an argument."""
    tensor = TensorName.parse(edge)
    if results is None or ":" not in tensor.node:
        return tensor
    node, _, result = tensor.node.rpartition(":")
    names = results.get(node, ())
    return TensorName(node, tensor.port + (names.index(result) if result in names else 0))


class _Attributes(Mapping[str, Any]):
    """Decoded when one is first asked for. Most are among those `known` from earlier nodes."""

    __slots__ = ("_decoded", "_known", "_node", "_storage")

    def __init__(self, node: Any, storage: Storage, known: dict[bytes, Any]) -> None:
        self._node = node
        self._storage = storage
        self._known = known
        self._decoded: dict[str, Any] | None = None

    def __getitem__(self, name: str) -> Any:
        return self._values()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values())

    def __len__(self) -> int:
        return len(self._values())

    def get(self, name: str, default: Any = None) -> Any:
        return self._values().get(name, default)

    def items(self) -> ItemsView[str, Any]:
        return self._values().items()

    def _values(self) -> dict[str, Any]:
        if self._decoded is None:
            values = {}
            for entry in self._node.attr:
                key = intern(entry.key)
                # Names with a leading underscore are notes for TensorFlow's runtime.
                if not key.startswith("_") or key == "_output_shapes":
                    stored = b"" if key == "value" else entry.SerializeToString()
                    if stored in self._known:
                        values[key] = self._known[stored]
                    elif kind := (value := entry.value).WhichOneof("value"):
                        with errors_at(f"node {self._node.name}"):
                            values[key] = self._decode(kind, getattr(value, kind))
                        if stored and kind != "tensor":
                            self._known[stored] = values[key]
            self._decoded, self._node = values, None
        return self._decoded

    def _decode(self, kind: str, value: Any) -> Any:
        match kind:
            case "list":
                fields = value.ListFields()
                return tuple(self._decode(f.name, item) for f, items in fields for item in items)
            case "s":
                return value.decode(errors="replace")
            case "type":
                return decode_dtype(value)
            case "shape":
                return decode_shape(value)
            case "tensor":
                return _decode_tensor(value, self._storage)
            case "func":
                return value.name
            case "placeholder":
                raise ModelError(f"the attribute {value} is left for the caller to fill in")
        return value


def _decode_tensor(message: Any, storage: Storage) -> Tensor | ForeignType:
    dtype = decode_dtype(message.dtype)
    if isinstance(dtype, ForeignType) and dtype.name not in _COMPLEX_PARTS:
        return dtype
    shape = decode_fixed_shape(message.tensor_shape)
    if dtype is DType.STRING:
        try:
            return _listed([text.decode() for text in message.string_val], 1, dtype, shape)
        except UnicodeDecodeError:
            return ForeignType("string, unless it is UTF-8,")
    if isinstance(dtype, DType):
        return _numbers(message, storage, dtype, shape, _VALUE_FIELDS.get(dtype, "int_val"))
    part, field = _COMPLEX_PARTS[dtype.name]
    return ComplexNumbers(dtype.name, _numbers(message, storage, part, (*shape, 2), field))


def _numbers(
    message: Any, storage: Storage, dtype: DType, shape: tuple[int, ...], field: str
) -> Tensor:
    stored = dtype.stored
    content = message.tensor_content
    if not (length := message.content_length or len(content)):
        return _listed(getattr(message, field), 2 if "complex" in field else 1, dtype, shape)
    if length != math.prod(shape) * stored.itemsize:
        raise ModelError(f"{length} bytes are stored for a tensor of type {dtype}{list(shape)}")
    if message.content_length:
        return storage(message.content_offset, stored, shape).read_as(dtype)
    return Tensor.holding(dtype, dtype.decode(content).reshape(shape))


def _listed(items: Any, width: int, dtype: DType, shape: tuple[int, ...]) -> Tensor:
    """The last `width` items are repeated to fill the shape, and no items at all mean zeros."""
    size = math.prod(shape)
    if len(items) > size or len(items) % width:
        raise ModelError(f"{len(items)} values are stored for the shape {list(shape)}")
    if size > len(items) + MAX_REPEATED_ELEMENTS:
        raise ModelError(
            f"a constant of shape {list(shape)} is made by repeating a value; "
            f"the limit for that is {MAX_REPEATED_ELEMENTS} elements"
        )
    blank = [""] if dtype is DType.STRING else [0] * width
    exact = dtype.numpy if dtype in (DType.U64, DType.STRING) else None
    values = np.array(items[:] or blank, exact)
    is_bits = dtype.is_float and dtype.bits == 16
    values = dtype.decode(values.astype("<u2").data) if is_bits else values.astype(dtype.numpy)
    repeated = max(size - len(values), 0)
    if len(values) == width:
        filled = np.broadcast_to(values if shape else values.reshape(()), shape)
        return Tensor.holding(dtype, filled, work=repeated)
    rows, pads = values.reshape(-1, width), [(0, repeated // width), (0, 0)]
    return Tensor(dtype, shape, lambda: np.pad(rows, pads, "edge").reshape(shape), work=repeated)
