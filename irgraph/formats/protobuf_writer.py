"""Protobuf messages that hold tensors without copying them.

The protobuf library builds a whole message in memory, and then again as bytes. A message here is
a list of parts whose lengths are known, so a writer can stream one tensor at a time.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from irgraph.ir.tensors import Tensor

SIZE_LIMIT = 2**31 - 1
"""The largest message that protobuf parsers read."""

_VARINT, _DELIMITED, _FIXED32 = 0, 2, 5
_VARINTS_AT_ONCE = 1 << 16


@lru_cache(1 << 10)
def varint(number: int) -> bytes:
    """A negative number takes ten bytes, as an int64 does."""
    number = int(number) & (2**64 - 1)
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def varints(numbers: ArrayLike) -> bytes:
    """Many numbers, as a packed field holds them."""
    flat = np.ravel(numbers)
    shifts = np.arange(0, 64, 7, dtype=np.uint64)
    encoded = bytearray()
    for start in range(0, len(flat), _VARINTS_AT_ONCE):
        batch = flat[start : start + _VARINTS_AT_ONCE].astype(np.int64).view(np.uint64)
        rests = batch[:, None] >> shifts
        groups = np.where(rests > 0x7F, rests | 0x80, rests).astype(np.uint8)
        encoded += groups[(rests > 0) | (shifts == 0)].tobytes()
    return bytes(encoded)


class Message:
    """Fields in the order in which they are added. Repeat a call for a repeated field."""

    def __init__(self) -> None:
        self._parts: list[bytes | Tensor] = []
        self._parts_size = 0
        self._tail = bytearray()
        """The bytes after the last tensor."""

    @property
    def size(self) -> int:
        return self._parts_size + len(self._tail)

    def integer(self, field: int, *numbers: int) -> Self:
        for number in numbers:
            self._tail += varint(field << 3 | _VARINT) + varint(number)
        return self

    def real(self, field: int, *numbers: float) -> Self:
        """Float32 fields."""
        for number in numbers:
            self._tail += varint(field << 3 | _FIXED32) + struct.pack("<f", number)
        return self

    def text(self, field: int, *strings: str | bytes) -> Self:
        for string in strings:
            data = string.encode(errors="backslashreplace") if isinstance(string, str) else string
            self._tail += varint(field << 3 | _DELIMITED) + varint(len(data)) + data
        return self

    def raw(self, field: int, tensor: Tensor) -> Self:
        """A tensor's bytes, which are also how packed floats are stored."""
        self._tail += varint(field << 3 | _DELIMITED) + varint(tensor.nbytes)
        self._append(tensor)
        return self

    def nested(self, field: int, *messages: Message) -> Self:
        for message in messages:
            self._tail += varint(field << 3 | _DELIMITED) + varint(message.size)
            for part in message._parts:
                self._append(part)
            self._tail += message._tail
        return self

    def chunks(self) -> Iterator[bytes | memoryview]:
        for part in self._parts:
            yield from part.chunks() if isinstance(part, Tensor) else (part,)
        yield bytes(self._tail)

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self.chunks())

    def __bytes__(self) -> bytes:
        return b"".join(self.chunks())

    def _append(self, part: bytes | Tensor) -> None:
        if isinstance(part, bytes):
            self._tail += part
            return
        self._parts += bytes(self._tail), part
        self._parts_size += len(self._tail) + part.nbytes
        self._tail.clear()
