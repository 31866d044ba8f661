"""Reading an untrusted HDF5 file: only its own bytes, with no plugin, and within a budget."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import h5py

from irgraph.errors import ModelError
from irgraph.formats import untrusted

Spend: TypeAlias = Callable[[int], None]
"""Is told how many bytes are about to be allocated, and raises if they are too many."""

# Any other filter would make the library search for a plugin.
_SAFE_FILTERS = {
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
    h5py.h5z.FILTER_SHUFFLE,
}
_HEAP_SIGNATURE = b"GCOL\x01"
_HEAP_ENTRY = struct.Struct("<H6xQ")
_LIBRARY_ERRORS = (OSError, LookupError, RuntimeError, TypeError, OverflowError, MemoryError)

reporting_damage = partial(untrusted.reporting_damage, "the file", *_LIBRARY_ERRORS)


@contextmanager
def open_file(data: memoryview) -> Iterator[Any]:
    """An `h5py.File` of these bytes."""
    with reporting_damage():
        file = h5py.File(_Reader(data), "r")
    try:
        with reporting_damage():
            if file.id.get_create_plist().get_sizes() != (8, 8):
                raise ValueError("its addresses are not of 64 bits")
        yield file
    finally:
        with reporting_damage():
            file.close()


def require_hard_link(path: str, kind: int) -> None:
    if kind != h5py.h5l.TYPE_HARD:
        raise ModelError(
            f"{path} is an HDF5 link to elsewhere, which irgraph does not follow; "
            "save the model as one file"
        )


def require_own_data(dataset: Any, path: str) -> None:
    """`dataset` is a low-level identifier, as are the handles below."""
    properties = dataset.get_create_plist()
    if properties.get_layout() == h5py.h5d.VIRTUAL or properties.get_external_count():
        raise ModelError(
            f"{path} keeps its data in another file, which irgraph does not open; "
            "save the model as one file"
        )


def read_array(dataset: Any, path: str, spend: Spend) -> Any:
    require_own_data(dataset, path)
    properties = dataset.get_create_plist()
    filters = {properties.get_filter(index)[0] for index in range(properties.get_nfilters())}
    if filters - _SAFE_FILTERS:
        raise ModelError(f"{path} is compressed by an HDF5 plugin; save it with gzip or plainly")
    # A chunk is unpacked whole, and may be larger than its array.
    chunk = properties.get_chunk() if properties.get_layout() == h5py.h5d.CHUNKED else ()
    cells = math.prod(dataset.shape)
    spend(max(cells, math.prod(chunk)) * dataset.dtype.itemsize)
    if cells and not dataset.get_storage_size():
        raise ValueError(f"{path} was never written")
    return h5py.Dataset(dataset)[()]


def read_text_attribute(handle: Any, name: str, spend: Spend) -> Any:
    """A string, a sequence of them, or None if there is no such attribute."""
    if not h5py.h5a.exists(handle, name.encode()):
        return None
    attribute = h5py.h5a.open(handle, name.encode())
    if attribute.shape is None or math.prod(attribute.shape) == 0:
        return []
    if attribute.get_type().get_class() != h5py.h5t.STRING:
        raise ValueError(f"the attribute {name} is not text")
    spend(math.prod(attribute.shape) * attribute.dtype.itemsize)
    return h5py.HLObject(handle).attrs[name]


class _Reader(io.RawIOBase):
    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, len(self._data))[whence]
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        part = self._data[self._position : self._position + len(buffer)]
        if part[: len(_HEAP_SIGNATURE)] == _HEAP_SIGNATURE:
            _check_heap(self._data[self._position :])
        memoryview(buffer).cast("B")[: len(part)] = part
        self._position += len(part)
        return len(part)


def _check_heap(data: memoryview) -> None:
    """The library loops for ever on a heap of strings whose entries do not advance."""
    end, position = int.from_bytes(data[8:16], "little"), _HEAP_ENTRY.size
    if end > len(data):
        raise OSError("a heap of strings runs past the end of the file")
    while position + _HEAP_ENTRY.size <= end:
        index, size = _HEAP_ENTRY.unpack_from(data, position)
        # Entry 0 is the free space, whose size counts its header. The others are padded.
        step = _HEAP_ENTRY.size + size + -size % 8 if index else size
        if not 0 < step <= end - position:
            raise OSError("a heap of strings is inconsistent")
        position += step
