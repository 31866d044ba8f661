"""Reading MAT v5 files.

SciPy's reader trusts the sizes and types that a file declares, and inflates every variable, an
optimiser's state included. This one checks each against the bytes, and copies no array.
"""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from irgraph.formats.untrusted import Budget, damaged
from irgraph.frontends.matconvnet.values import (
    EMPTY,
    MAX_RANK,
    MatValue,
    Opaque,
    Struct,
    characters,
)
from irgraph.ir.tensors import MappedFile, Tensor
from irgraph.ir.types import Array, DType

_HEADER_BYTES = 128
_NAME_BYTES = 512  # Enough of a variable to hold its flags, dimensions and name.
_INFLATE_BYTES = 1 << 16
_BYTE_ORDERS = {b"IM": "<", b"MI": ">"}

# The types of data elements.
_MATRIX, _COMPRESSED, _UTF8 = 14, 15, 16
_NUMBERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8"}
_NUMBERS |= {13: "u8", 17: "u2", 18: "u4"}

# The classes of arrays.
_CELL, _STRUCT, _CHAR, _OBJECT_HANDLE = 1, 2, 4, 17
_NUMERIC = range(6, 16)
_OPAQUE = {5: "sparse array", 16: "function handle"}
_COMPLEX_FLAG = 0x800


class _Element(NamedTuple):
    type: int
    start: int
    end: int


class _Header(NamedTuple):
    flags: int
    shape: tuple[int, ...]
    name: str


def read_mat5(file: MappedFile, wanted: Collection[str]) -> Struct:
    """The variables of these names."""
    data, budget = file.view(0, file.size), Budget(file.size)
    order = _BYTE_ORDERS.get(bytes(data[_HEADER_BYTES - 2 : _HEADER_BYTES]))
    if order is None:
        raise damaged("its header has no byte order")
    plain = _Reader(data, order, budget, file.tensor)
    variables: Struct = {}
    for element in plain.elements(_HEADER_BYTES, file.size):
        budget.spend(values=1)
        if element.type == _COMPRESSED:
            try:
                variables |= _inflated(data[element.start : element.end], order, budget, wanted)
            except zlib.error as error:
                raise damaged(error) from error
        elif (name := plain.name(element)) in wanted:
            variables[name] = plain.value(element, 0)
    return variables


def _inflated(data: memoryview, order: str, budget: Budget, wanted: Collection[str]) -> Struct:
    """A compressed variable, if its start shows that it is wanted."""
    start = zlib.decompressobj().decompress(data[:_INFLATE_BYTES], _NAME_BYTES)
    if len(start) < 8:
        raise damaged("a variable is cut short")
    type, length = struct.unpack_from(f"{order}II", start)
    name = _in_memory(memoryview(start), order, budget).name(_Element(type, 8, len(start)))
    if name not in wanted:
        return {}
    budget.spend(size=length)
    whole, stream = bytearray(), zlib.decompressobj()
    for offset in range(0, len(data), _INFLATE_BYTES):
        whole += stream.decompress(data[offset : offset + _INFLATE_BYTES])
        if len(whole) > 8 + length:
            break
    if not stream.eof or len(whole) != 8 + length:
        raise damaged(f"{name} does not have the size that it declares")
    reader = _in_memory(memoryview(whole), order, budget)
    return {name: reader.value(_Element(type, 8, len(whole)), 0)}


def _in_memory(data: memoryview, order: str, budget: Budget) -> _Reader:
    def tensor(offset: int, dtype: Any, shape: tuple[int, ...]) -> Tensor:
        return Tensor.of(np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape))

    return _Reader(data, order, budget, tensor)


@dataclass(frozen=True)
class _Reader:
    data: memoryview
    order: str
    budget: Budget
    tensor: Callable[[int, Any, tuple[int, ...]], Tensor]
    """The row-major array at an offset."""

    def elements(self, start: int, end: int) -> Iterator[_Element]:
        while start < end:
            if start + 8 > end:
                raise damaged("an element is cut short")
            type, length = struct.unpack_from(f"{self.order}II", self.data, start)
            if type >> 16:  # Up to four bytes of data lie in the tag itself.
                yield _Element(type & 0xFFFF, start + 4, start + 4 + min(type >> 16, 4))
                length = 0
            elif start + 8 + length > end:
                raise damaged("an element is longer than what holds it")
            else:
                yield _Element(type, start + 8, start + 8 + length)
            start += 8 + length + (0 if type == _COMPRESSED else -length % 8)

    def name(self, element: _Element) -> str:
        return self._header(self._parts(element)).name

    def value(self, element: _Element, depth: int) -> MatValue:
        self.budget.spend(values=1, depth=depth)
        if element.start == element.end:
            return EMPTY
        parts = self._parts(element)
        flags, shape, _ = self._header(parts)
        kind, count = flags & 0xFF, math.prod(shape)
        if kind == _CELL:
            return [self.value(_next(parts), depth + 1) for _ in range(count)]
        if kind == _STRUCT:
            return self._structs(parts, count, depth)
        if kind == _CHAR:
            return self._text(_next(parts), shape) if count else ""
        if kind in _NUMERIC and not flags & _COMPLEX_FLAG:
            return self._array(_next(parts), shape) if count else EMPTY
        return Opaque("complex array" if kind in _NUMERIC else _OPAQUE.get(kind, "object"))

    def _parts(self, element: _Element) -> Iterator[_Element]:
        if element.type != _MATRIX:
            raise damaged(f"an element of type {element.type} stands where an array belongs")
        return self.elements(element.start, element.end)

    def _header(self, parts: Iterator[_Element]) -> _Header:
        flags = self._integers(_next(parts))[0]
        shape = () if flags & 0xFF == _OBJECT_HANDLE else self._integers(_next(parts))
        return _Header(flags, shape, self._bytes(_next(parts)).decode("latin-1"))

    def _structs(self, parts: Iterator[_Element], count: int, depth: int) -> MatValue:
        width, names = max(self._integers(_next(parts))[0], 1), self._bytes(_next(parts))
        self.budget.spend(values=count + len(names) // width)
        fields = [
            names[at : at + width].partition(b"\0")[0].decode("latin-1")
            for at in range(0, len(names), width)
        ]
        structs: list[MatValue] = [
            {field: self.value(_next(parts), depth + 1) for field in fields} for _ in range(count)
        ]
        return structs[0] if count == 1 else structs

    def _text(self, element: _Element, shape: tuple[int, ...]) -> MatValue:
        if element.type == _UTF8:
            text = self._bytes(element).decode(errors="replace")
            codes = np.frombuffer(text.encode("utf-16-le"), "<u2")
        else:
            codes = self._numbers(element)
        rows = shape[0] if codes.size % shape[0] == 0 else 1
        return characters(codes.reshape((rows, -1), order="F"), self.budget) if codes.size else ""

    def _array(self, element: _Element, shape: tuple[int, ...]) -> Tensor:
        """In the type that it is stored in, which may be narrower than its class."""
        dtype = self._dtype(element)
        if math.prod(shape) * dtype.itemsize != element.end - element.start:
            raise damaged("an array does not have the size that it declares")
        reversed_axes = self.tensor(element.start, dtype, shape[::-1])
        return Tensor(DType.of(dtype), shape, lambda: reversed_axes.load().T)

    def _integers(self, element: _Element) -> tuple[int, ...]:
        numbers = self._numbers(element)
        if numbers.dtype.kind == "f" or not 0 < numbers.size <= MAX_RANK or numbers.min() < 0:
            raise damaged("an array's header is malformed")
        return tuple(numbers.tolist())

    def _numbers(self, element: _Element) -> Array:
        dtype = self._dtype(element)
        count = (element.end - element.start) // dtype.itemsize
        return np.frombuffer(self.data, dtype, count, element.start)

    def _dtype(self, element: _Element) -> np.dtype[Any]:
        if element.type not in _NUMBERS:
            raise damaged(f"an element of type {element.type} stands where numbers belong")
        return np.dtype(self.order + _NUMBERS[element.type])

    def _bytes(self, element: _Element) -> bytes:
        return bytes(self.data[element.start : element.end])


def _next(parts: Iterator[_Element]) -> _Element:
    element = next(parts, None)
    if element is None:
        raise damaged("an array is cut short")
    return element
