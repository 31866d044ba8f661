"""Reads a marshalled Python function as plain data.

The host's `marshal` understands one Python version only, and is unsafe on untrusted bytes.
"""

from __future__ import annotations

import base64
import struct
from dataclasses import dataclass
from itertools import compress
from types import CodeType
from typing import Any, Literal, TypeAlias, TypeVar

from irgraph.errors import UnsupportedError

T = TypeVar("T")

Layout: TypeAlias = Literal["3.5", "3.8", "3.11"]
"""The first Python version that stored the fields of a code object in this way."""

MAX_BYTES = 1 << 18
MAX_DEPTH = 32

_REFERABLE = 0x80
_SINGLETONS = {"N": None, "F": False, "T": True, ".": ...}
_TAKES_VARARGS, _TAKES_KEYWORDS = 0x04, 0x08
_SUSPENDS = 0x20 | 0x80 | 0x100 | 0x200  # generators and coroutines
_IS_CELL, _IS_FREE = 0x40, 0x80


@dataclass(frozen=True)
class Code:
    """The parts of a code object that say what it computes."""

    layout: Layout
    bytecode: bytes
    constants: tuple[Any, ...]
    names: tuple[str, ...]
    variables: tuple[str, ...]
    """The parameters, then the other local variables."""
    free_variables: tuple[str, ...]
    parameter_count: int
    cell_variables: tuple[str, ...] = ()
    """The variables that the functions nested in this one use."""

    @classmethod
    def of_live(cls, code: CodeType) -> Code:
        _check_plain(code.co_flags, code.co_kwonlyargcount)
        return cls(
            "3.11",
            code.co_code,
            tuple(cls.of_live(c) if isinstance(c, CodeType) else c for c in code.co_consts),
            code.co_names,
            tuple(dict.fromkeys([*code.co_varnames, *code.co_cellvars])),
            code.co_freevars,
            code.co_argcount,
            code.co_cellvars,
        )

    def shared_variable(self, index: int) -> str:
        """The variable that an instruction on cells means."""
        own = self.variables if self.layout == "3.11" else self.cell_variables
        return (*own, *self.free_variables)[index]

    @classmethod
    def of_text(cls, text: str) -> Code:
        """From a Keras file: base64, or before Keras 2.1 one character a byte."""
        if len(text) > MAX_BYTES:
            raise UnsupportedError(f"its code is longer than the limit of {MAX_BYTES} bytes")
        try:
            is_raw = text[:1] in ("c", "\xe3") and "\0" in text
            data = text.encode("raw_unicode_escape") if is_raw else base64.b64decode(text)
        except ValueError:
            raise damaged("it is not base64") from None
        return _Reader(data).function()


def damaged(detail: str) -> UnsupportedError:
    return UnsupportedError(f"its code is damaged: {detail}")


def _check_plain(flags: int, keyword_only_count: int) -> None:
    if flags & _SUSPENDS:
        raise UnsupportedError("it is a generator or a coroutine")
    if flags & (_TAKES_VARARGS | _TAKES_KEYWORDS) or keyword_only_count:
        raise UnsupportedError("it has starred or keyword-only parameters")


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0
        self._referable: dict[int, object] = {}
        self._reference_count = 0
        self._header_length = 0

    def function(self) -> Code:
        (tag,) = self._take(1)
        if chr(tag & ~_REFERABLE) != "c":
            raise damaged("it is not a Python function")
        self._reference_count = 1 if tag & _REFERABLE else 0
        # No version is stored. The number of integers before the bytecode tells the first split.
        header = [self._integer() for _ in range(4)]
        if self._at_bytes() and not tag & _REFERABLE and self._data[21:22] != b"s":
            raise UnsupportedError("it was saved by Python 2, which divides differently")
        header.append(self._integer())
        if not self._at_bytes():
            header.append(self._integer())
        self._header_length = len(header)
        return self._code(header, 0)

    def _nested_function(self, depth: int) -> Code:
        code = self._code([self._integer() for _ in range(self._header_length)], depth)
        # The names of its file and of itself, its first line, and the tables for tracebacks.
        is_recent = code.layout == "3.11"
        for _ in range(2 + is_recent):
            self._typed(str, depth)
        self._integer()
        for _ in range(1 + is_recent):
            self._typed(bytes, depth)
        return code

    def _code(self, header: list[int], depth: int) -> Code:
        bytecode, constants = self._typed(bytes, depth), self._typed(tuple, depth)
        names, variables = self._names(depth), self._names(depth)
        following = self._item(depth)
        layout: Layout
        if isinstance(following, bytes) and len(following) == len(variables):
            layout, keyword_only_count = "3.11", header[2]
            cells = tuple(compress(variables, (kind & _IS_CELL for kind in following)))
            local_count = sum(not kind & _IS_FREE for kind in following)
            variables, free = variables[:local_count], variables[local_count:]
        else:
            layout, keyword_only_count = "3.5" if len(header) == 5 else "3.8", header[-4]
            free, cells = _as_names(following), self._names(depth)
        _check_plain(header[-1], keyword_only_count)
        if not 0 <= header[0] <= len(variables):
            raise damaged("it has more parameters than variables")
        return Code(layout, bytecode, constants, names, variables, free, header[0], cells)

    def _take(self, count: int) -> bytes:
        if not 0 <= count <= len(self._data) - self._position:
            raise damaged("it ends too early")
        self._position += count
        return self._data[self._position - count : self._position]

    def _at_bytes(self) -> bool:
        return self._data[self._position : self._position + 1] in (b"s", b"\xf3")

    def _integer(self) -> int:
        return int.from_bytes(self._take(4), "little", signed=True)

    def _typed(self, kind: type[T], depth: int) -> T:
        item = self._item(depth)
        if not isinstance(item, kind):
            raise damaged(f"{kind.__name__} was expected")
        return item

    def _names(self, depth: int) -> tuple[str, ...]:
        return _as_names(self._item(depth))

    def _item(self, depth: int) -> object:
        if depth > MAX_DEPTH:
            raise UnsupportedError(f"its constants nest deeper than the limit of {MAX_DEPTH}")
        (tag,) = self._take(1)
        number = self._reference_count
        self._reference_count += bool(tag & _REFERABLE)
        item = self._content(chr(tag & ~_REFERABLE), depth)
        if tag & _REFERABLE:
            self._referable[number] = item
        return item

    def _content(self, kind: str, depth: int) -> object:
        match kind:
            case "N" | "F" | "T" | ".":
                return _SINGLETONS[kind]
            case "i":
                return self._integer()
            case "l":
                return self._long()
            case "g":
                return struct.unpack("<d", self._take(8))[0]
            case "s":
                return self._take(self._integer())
            case "u" | "t" | "a" | "A":
                return self._take(self._integer()).decode(errors="replace")
            case "z" | "Z":
                return self._take(self._take(1)[0]).decode(errors="replace")
            case "(" | ")":
                count = self._integer() if kind == "(" else self._take(1)[0]
                return tuple(self._item(depth + 1) for _ in range(count))
            case ":":
                return slice(*(self._item(depth + 1) for _ in range(3)))
            case "r":
                if (number := self._integer()) not in self._referable:
                    raise damaged("it refers to an object that it does not hold")
                return self._referable[number]
            case "c":
                return self._nested_function(depth + 1)
        raise UnsupportedError("it holds a constant that is no real number, string or tuple")

    def _long(self) -> int:
        """A sign and a count, then digits of 15 bits."""
        count = self._integer()
        if abs(count) > 8:
            raise UnsupportedError("it holds an integer that fits no tensor")
        digits = struct.unpack(f"<{abs(count)}H", self._take(2 * abs(count)))
        magnitude: int = sum(digit << (15 * place) for place, digit in enumerate(digits))
        return -magnitude if count < 0 else magnitude


def _as_names(item: object) -> tuple[str, ...]:
    if not (isinstance(item, tuple) and all(isinstance(name, str) for name in item)):
        raise damaged("names were expected")
    return item
