"""From the bytes of a binary or text protobuf to a message, with large tensors left in place."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from irgraph.errors import ModelError
from irgraph.formats.protobuf_reader import read_varint
from irgraph.formats.protobuf_writer import Message
from irgraph.formats.text import decode_text
from irgraph.formats.unknown_files import explain_unrecognised
from irgraph.formats.untrusted import read_head, reporting_damage
from irgraph.frontends.tensorflow.files.schema import message_class
from irgraph.ir.tensors import MappedFile, Tensor

Storage: TypeAlias = Callable[[int, np.dtype[Any], Sequence[int]], Tensor]
"""Gives the tensor of some type and shape whose bytes start at an offset."""

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_LEFT_IN_PLACE_BYTES = 1 << 12
_HEAD_BYTES = 1 << 14

_FIRST_TEXT_FIELDS = {
    "GraphDef": "node|versions|library",
    "MetaGraphDef": "meta_info_def|graph_def",
    "SavedModel": "saved_model_schema_version|meta_graphs",
}


class Parsed(NamedTuple):
    """A message, and where the tensors that it only points to are."""

    kind: str
    message: Any
    storage: Storage


class _Field(NamedTuple):
    """One field of the wire format: its tag is at `start`, and its value in `value`:`end`."""

    number: int
    delimited: bool
    start: int
    value: int
    end: int


def kind_of(path: Path) -> str | None:
    """Judged by its start, whether a file is a "GraphDef", a "MetaGraphDef" or a "SavedModel"."""
    head = read_head(path, _HEAD_BYTES)
    return _text_kind(head) or _binary_kind(memoryview(head))


def parse_file(path: Path) -> Parsed:
    file = MappedFile(path)
    kind = kind_of(path)
    if kind is None:
        raise ModelError(explain_unrecognised(path))
    data = file.view(0, file.size)
    is_text = _text_kind(bytes(data[:_HEAD_BYTES]))
    message = (_parse_text if is_text else _parse_binary)(kind, data, str(path))
    return Parsed(kind, message, file.tensor)


def parse_graph_def(graph_def: Any) -> Parsed:
    """A snapshot of TensorFlow's own message, which its owner may go on to change."""
    data = memoryview(graph_def.SerializeToString())

    def storage(offset: int, dtype: np.dtype[Any], shape: Sequence[int]) -> Tensor:
        return Tensor.of(np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape))

    return Parsed("GraphDef", _parse_binary("GraphDef", data, "the GraphDef"), storage)


def parse_message(kind: str, data: bytes) -> Any:
    """Raises `ValueError` if the bytes are malformed."""
    from google.protobuf.message import DecodeError

    try:
        return message_class(kind).FromString(data)
    except DecodeError:
        raise ValueError(f"a {kind} is malformed") from None


def _fields(data: memoryview, position: int, end: int) -> Iterator[_Field]:
    """The fields that start before `end`. The last may claim to go beyond it."""
    while position < end:
        tag, value = read_varint(data, position)
        wire_type = tag & 7
        if tag < 8 or wire_type not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
            raise ValueError("a field has no valid tag")
        if wire_type == _DELIMITED:
            length, value = read_varint(data, value)
        elif wire_type == _VARINT:
            length = read_varint(data, value)[1] - value
        else:
            length = 8 if wire_type == _FIXED64 else 4
        yield _Field(tag >> 3, wire_type == _DELIMITED, position, value, value + length)
        position = value + length


def _without_content(data: memoryview, start: int, end: int, descriptor: Any) -> bytes:
    """A message in which each large `tensor_content` is replaced by its place in `data`.

    No message of the schema contains itself, which bounds the recursion.
    """
    parts: list[bytes | memoryview] = []
    kept_from = start
    for field in _fields(data, start, end):
        if field.end > end:
            raise ValueError("it ends in the middle of a field")
        if field.end - field.value < _LEFT_IN_PLACE_BYTES or not field.delimited:
            continue
        declared = descriptor.fields_by_number.get(field.number)
        if declared is None:
            replacement = b""
        elif declared.message_type is not None:
            inner = _without_content(data, field.value, field.end, declared.message_type)
            replacement = bytes(Message().text(field.number, inner))
        elif declared.name == "tensor_content":
            place = {"content_offset": field.value, "content_length": field.end - field.value}
            replacement = message_class("Tensor")(**place).SerializeToString()
        else:
            continue
        parts += [data[kept_from : field.start], replacement]
        kept_from = field.end
    return b"".join([*parts, data[kept_from:end]])


def _parse_binary(kind: str, data: memoryview, label: str) -> Any:
    with reporting_damage(label):
        descriptor = message_class(kind).DESCRIPTOR
        return parse_message(kind, _without_content(data, 0, len(data), descriptor))


def _parse_text(kind: str, data: memoryview, label: str) -> Any:
    from google.protobuf import text_format

    with reporting_damage(label, text_format.Error):
        text = decode_text(bytes(data))
        try:
            return text_format.Merge(text, message_class(kind)(), allow_unknown_field=True)
        except RecursionError:
            raise ValueError("it nests too deeply") from None


def _text_kind(head: bytes) -> str | None:
    text = re.sub(r"(?m)^[ \t]*#.*", "", decode_text(head, "replace")).lstrip()
    for kind, fields in _FIRST_TEXT_FIELDS.items():
        if re.match(rf"(?:{fields})\s*(?::\s*)?[{{<\[1]", text):
            return kind
    return None


def _binary_kind(head: memoryview) -> str | None:
    """A protobuf has no signature, but each of the three has a node at a known depth."""
    top = _leading_fields(head, 0, len(head))
    if top and not top[0].delimited:
        is_saved_model = bytes(head[:2]) == b"\x08\x01" and len(top) > 1 and top[1].number == 2
        return "SavedModel" if is_saved_model and _is_meta_graph(head, top[1]) else None
    if _has_node(head, top):
        return "GraphDef"
    whole = _Field(0, True, 0, 0, len(head))
    return "MetaGraphDef" if _is_meta_graph(head, whole) else None


def _leading_fields(head: memoryview, start: int, end: int) -> list[_Field]:
    fields = []
    with suppress(ValueError):
        for field in islice(_fields(head, start, min(end, len(head))), 3):
            fields.append(field)
    return fields


def _has_node(head: memoryview, graph: Sequence[_Field]) -> bool:
    """Whether a message starts with a node: a name, then the name of an op."""
    if not graph or graph[0].number != 1 or not graph[0].delimited:
        return False
    fields = _leading_fields(head, graph[0].value, graph[0].end)[:2]
    return [(field.number, field.delimited) for field in fields] == [(1, True), (2, True)] and bool(
        re.fullmatch(rb"[A-Za-z_][\w>]*", head[fields[1].value : fields[1].end])
    )


def _is_meta_graph(head: memoryview, message: _Field) -> bool:
    for field in _leading_fields(head, message.value, message.end)[:2]:
        inner = _leading_fields(head, field.value, field.end) if field.delimited else []
        if field.number == 2:
            return _has_node(head, inner)
        # The list of ops, whose entries start with a name, can be longer than the head.
        for op_list in (part for part in inner if field.number == 1 and part.number == 2):
            if re.match(rb"(?s)\n.{1,3}\n.[A-Z]\w+[\x12\x1a\x22\n]", head[op_list.value :]):
                return True
    return False
