"""The part of Caffe2's protobuf schema that inference needs."""

from __future__ import annotations

from enum import IntEnum
from functools import cache
from typing import Any


class NetDef(IntEnum):
    NAME = 1
    OP = 2
    TYPE = 3
    DEVICE_OPTION = 5
    ARG = 6
    EXTERNAL_INPUT = 7
    EXTERNAL_OUTPUT = 8


class OperatorDef(IntEnum):
    INPUT = 1
    OUTPUT = 2
    NAME = 3
    TYPE = 4
    ARG = 5
    DEVICE_OPTION = 6
    ENGINE = 7


class Argument(IntEnum):
    NAME = 1
    F = 2
    I = 3  # noqa: E741
    S = 4
    FLOATS = 5
    INTS = 6
    STRINGS = 7
    N = 8


class DeviceOption(IntEnum):
    DEVICE_TYPE = 1


# A field that is not listed is one string. A star marks a repeated field.
_FIELD_TYPES = {
    "OP": "*OperatorDef",
    "ARG": "*Argument",
    "DEVICE_OPTION": "DeviceOption",
    "DEVICE_TYPE": "int32",
    "F": "float",
    "I": "int64",
    "S": "bytes",
    "N": "NetDef",
    "FLOATS": "*float",
    "INTS": "*int64",
    "STRINGS": "*bytes",
    **dict.fromkeys(("INPUT", "OUTPUT", "EXTERNAL_INPUT", "EXTERNAL_OUTPUT"), "*string"),
}


@cache
def net_class() -> Any:
    """The message class `NetDef`, in a pool of its own so that it never clashes with Caffe2's."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="caffe2.proto", package="caffe2")
    for fields in (NetDef, OperatorDef, Argument, DeviceOption):
        message = file.message_type.add(name=fields.__name__)
        for each in fields:
            spelling = _FIELD_TYPES.get(each.name, "string")
            kind = spelling.removeprefix("*")
            field = message.field.add(name=each.name.lower(), number=each)
            field.label = field.LABEL_OPTIONAL if kind == spelling else field.LABEL_REPEATED
            if kind.islower():
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = field.TYPE_MESSAGE, f".caffe2.{kind}"
            if each.name in ("FLOATS", "INTS"):
                field.options.packed = True
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("caffe2.NetDef"))
