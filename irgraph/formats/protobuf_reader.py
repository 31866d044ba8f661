"""Protobuf message classes for the fields that we use, made without a .proto file."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any


@dataclass(frozen=True)
class Schema:
    """Each message is a list of name=number:type, with * after a field that repeats."""

    package: str
    syntax: str
    messages: Mapping[str, str]
    enums: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    unions: Collection[str] = ()
    """The messages whose fields together are one `oneof`, called "value"."""

    def numbers(self, message: str) -> SimpleNamespace:
        """The numbers of a message's fields, by their names in capitals."""
        return SimpleNamespace(**{name.upper(): n for name, n, _ in self._fields(message)})

    def message_class(self, message: str) -> Any:
        from google.protobuf.message_factory import GetMessageClass

        return GetMessageClass(self._pool.FindMessageTypeByName(f"{self.package}.{message}"))

    def _fields(self, message: str) -> list[tuple[str, int, str]]:
        fields = (text.replace("=", ":").split(":") for text in self.messages[message].split())
        return [(name, int(number), kind) for name, number, kind in fields]

    @cached_property
    def _pool(self) -> Any:
        """One of its own, so that it never clashes with the framework's."""
        from google.protobuf import descriptor_pb2, descriptor_pool

        file = descriptor_pb2.FileDescriptorProto(
            name=f"{self.package}.proto", package=self.package, syntax=self.syntax
        )
        for name, values in self.enums.items():
            file.enum_type.add(
                name=name, value=[{"name": k, "number": n} for k, n in values.items()]
            )
        for name in self.messages:
            message = file.message_type.add(name=name)
            for field_name, number, kind in self._fields(name):
                self._declare(message.field.add(name=field_name, number=number), kind)
            if name in self.unions:
                message.oneof_decl.add(name="value")
                for member in message.field:
                    member.oneof_index = 0
        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        return pool

    def _declare(self, field: Any, declared: str) -> None:
        kind = declared.removesuffix("*")
        field.label = field.LABEL_OPTIONAL if kind == declared else field.LABEL_REPEATED
        if kind.islower():
            field.type = getattr(field, f"TYPE_{kind.upper()}")
            field.options.packed = kind != declared and kind not in ("string", "bytes")
        else:
            field.type = field.TYPE_ENUM if kind in self.enums else field.TYPE_MESSAGE
            field.type_name = f".{self.package}.{kind}"


def read_varint(data: bytes | memoryview, position: int) -> tuple[int, int]:
    """The number at a position, and the position after it."""
    if position < len(data) and data[position] < 0x80:
        return data[position], position + 1
    number = 0
    for index, byte in enumerate(data[position : position + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    raise ValueError("a number does not end")
