"""The sorted table, in LevelDB's format, that a checkpoint uses for its index."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from irgraph.formats.protobuf_reader import read_varint
from irgraph.ir.tensors import MappedFile

MAX_KEY_BYTES = 1 << 12

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5


def masked_checksum(*parts: memoryview) -> int:
    """The CRC32C of the parts, rotated and offset as it is stored."""
    import google_crc32c

    checksum = 0
    for part in parts:
        checksum = google_crc32c.extend(checksum, np.frombuffer(part, np.uint8))
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_table(file: MappedFile) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values. Raises `ValueError` if the file is malformed."""
    data = file.view(0, file.size)
    if len(data) < _FOOTER_BYTES or data[-len(_MAGIC) :] != _MAGIC:
        raise ValueError("it does not end as a checkpoint's index does")
    footer = data[-_FOOTER_BYTES:]
    _, _, position = _handle(footer, 0)
    start, end, _ = _handle(footer, position)
    read_up_to = 0
    for _, handle in _block(data, start, end):
        start, end, _ = _handle(handle, 0)
        if start < read_up_to:
            raise ValueError("its blocks overlap")
        read_up_to = end
        yield from _block(data, start, end)


def _handle(data: bytes | memoryview, position: int) -> tuple[int, int, int]:
    """Where a block starts and ends, and the position after this reference to it."""
    start, position = read_varint(data, position)
    size, position = read_varint(data, position)
    return start, start + size, position


def _require_checksum(block: memoryview, stored: memoryview) -> None:
    if masked_checksum(block) != int.from_bytes(stored, "little"):
        raise ValueError("the checksum of a block fails")


def _block(data: memoryview, start: int, end: int) -> Iterator[tuple[bytes, bytes]]:
    if end + _TRAILER_BYTES > len(data) or end - start < 4:
        raise ValueError("a block lies outside the file")
    _require_checksum(data[start : end + 1], data[end + 1 : end + _TRAILER_BYTES])
    if data[end]:
        raise ValueError("a block is compressed, which TensorFlow never does")
    # The entries are followed by the offsets of some of them, and by the count of those.
    offset_count = int.from_bytes(data[end - 4 : end], "little")
    entries = bytes(data[start : max(start, end - 4 - 4 * offset_count)])
    key, position = b"", 0
    while position < len(entries):
        shared, position = read_varint(entries, position)
        own, position = read_varint(entries, position)
        size, position = read_varint(entries, position)
        value = position + own
        if shared > len(key) or shared + own > MAX_KEY_BYTES or value + size > len(entries):
            raise ValueError("an entry does not fit in its block")
        key = key[:shared] + entries[position:value]
        position = value + size
        yield key, entries[value:position]
