"""What all readers share, since a file may be damaged or declare far more than it holds."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from irgraph.errors import ModelError
from irgraph.ir.tensors import MappedFile

MAX_DEPTH = 64
MAX_VALUES = 1_000_000
MAX_EXPANSION = 200
"""How many times its own size a file may fill when it is unpacked, beyond `FREE_BYTES`."""
FREE_BYTES = 1 << 26
_CHUNK_BYTES = 1 << 22


class Budget:
    """What one file may still make us do."""

    def __init__(self, file_size: int, values: int = MAX_VALUES) -> None:
        self._values = min(values, MAX_VALUES)
        self._bytes = FREE_BYTES + MAX_EXPANSION * file_size

    def spend(self, size: int = 0, *, values: int = 0, depth: int = 0) -> None:
        self._values -= values
        self._bytes -= size
        if depth > MAX_DEPTH:
            raise ModelError(f"its values nest deeper than the limit of {MAX_DEPTH}")
        if self._values < 0:
            raise ModelError("it declares more values than the limit, or than it has bytes")
        if self._bytes < 0:
            raise ModelError(f"it unpacks to more than {MAX_EXPANSION} times its own size")


def read_head(path: Path, count: int) -> bytes:
    """The first bytes, by which a format is recognised; none unless it is a readable file."""
    with suppress(OSError, ValueError):
        if path.is_file():  # Opening a pipe would wait for a writer.
            with path.open("rb") as file:
                return file.read(count)
    return b""


def crc32_of(file: MappedFile, start: int, size: int, crc: int = 0) -> int:
    """The checksum of a stretch, of which little is in memory at a time."""
    for offset in range(0, size, _CHUNK_BYTES):
        crc = zlib.crc32(file.view(start + offset, min(_CHUNK_BYTES, size - offset)), crc)
    return crc


def damaged(cause: object, what: object = "the file") -> ModelError:
    return ModelError(f"{what} is truncated or damaged ({cause!s:.200}); copy or download it again")


@contextmanager
def reporting_damage(what: object, *kinds: type[Exception]) -> Iterator[None]:
    """For a decoder that raises `ValueError`, or one of `kinds`, when its bytes are wrong."""
    caught: tuple[type[Exception], ...] = (ValueError, *kinds)
    try:
        yield
    except caught as error:
        raise damaged(error, what) from error
