"""Reading an untrusted HDF5 file: only its own bytes, and its arrays without a copy."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from irgraph.errors import ModelError, UnsupportedError
from irgraph.frontends.keras.files.regions import Region
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, DType

MAX_OBJECTS = 1_000_000
MAX_GROUP_DEPTH = 200
MAX_EXPANSION = 200
"""How many times its own size a file's compressed arrays may fill, beyond `FREE_BYTES`."""
FREE_BYTES = 1 << 26

# Any other filter would make the library search for a plugin.
_SAFE_FILTERS = {
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
    h5py.h5z.FILTER_SHUFFLE,
}
_LIBRARY_ERRORS = (
    OSError,
    KeyError,
    RuntimeError,
    ValueError,
    TypeError,
    OverflowError,
    MemoryError,
)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _LIBRARY_ERRORS as error:
        raise ModelError(
            f"the HDF5 data is truncated or damaged ({error}); copy or download it again"
        ) from error


@contextmanager
def open_hdf5(region: Region) -> Iterator[Group]:
    """The root group. Its tensors stay valid after the file is closed."""
    with _reporting_damage():
        file = h5py.File(_Reader(region.view()), "r")
    try:
        with _reporting_damage():
            root = h5py.h5g.open(file.id, b"/")
        yield Group(root, "", _Budget(region))
    finally:
        with _reporting_damage():
            file.close()


class _Reader(io.RawIOBase):
    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, len(self._data))[whence]
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        part = self._data[self._position : self._position + len(buffer)]
        memoryview(buffer).cast("B")[: len(part)] = part
        self._position += len(part)
        return len(part)


class _Budget:
    """What one file may still make us do."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self._objects = min(MAX_OBJECTS, region.size)
        self._bytes = FREE_BYTES + MAX_EXPANSION * region.size

    def spend(self, objects: int = 0, size: int = 0) -> None:
        self._objects -= objects
        self._bytes -= size
        if self._objects < 0:
            raise ModelError("its HDF5 groups link in a circle, or are more than the limit")
        if self._bytes < 0:
            raise ModelError(f"its arrays declare more than {MAX_EXPANSION} times the file's size")


class Group:
    """A group that follows no link but the hard ones of its own file."""

    def __init__(self, handle: Any, path: str, budget: _Budget) -> None:
        self._handle = handle
        self._path = path
        self._budget = budget

    def text(self, attribute: str) -> str | None:
        with _reporting_damage():
            value = self._attribute(attribute)
            return None if value is None else _as_text(value)

    def names(self, attribute: str) -> list[str] | None:
        """A list of strings, which Keras spreads over numbered attributes when it is long."""
        with _reporting_damage():
            parts = [self._attribute(attribute)]
            if parts[0] is None:
                parts = []
                while (part := self._attribute(f"{attribute}{len(parts)}")) is not None:
                    parts.append(part)
            return [_as_text(name) for part in parts for name in part] if parts else None

    def members(self) -> list[str]:
        with _reporting_damage():
            return [_as_text(name) for name in self._handle]

    def find(self, path: str) -> Group | Tensor | None:
        """The group or array at a relative path."""
        found: Group | Tensor | None = self
        with _reporting_damage():
            for name in filter(None, path.split("/")):
                found = found._member(name) if isinstance(found, Group) else None
        return found

    def group(self, path: str) -> Group | None:
        found = self.find(path)
        return found if isinstance(found, Group) else None

    def tensors(self, skip: tuple[str, ...] = ()) -> dict[str, Tensor]:
        """Every array below this group, by relative path, but for the members in `skip`."""
        if self._path.count("/") > MAX_GROUP_DEPTH:
            raise ModelError(f"its HDF5 groups nest deeper than the limit of {MAX_GROUP_DEPTH}")
        found: dict[str, Tensor] = {}
        for name in self.members():
            member = None if name in skip else self.find(name)
            if isinstance(member, Group):
                found.update((f"{name}/{path}", item) for path, item in member.tensors().items())
            elif member is not None:
                found[name] = member
        return found

    def _attribute(self, name: str) -> Any:
        if not h5py.h5a.exists(self._handle, name.encode()):
            return None
        attribute = h5py.h5a.open(self._handle, name.encode())
        if attribute.shape is None or math.prod(attribute.shape) == 0:
            return []
        if attribute.get_type().get_class() != h5py.h5t.STRING:
            raise ValueError(f"the attribute {name} is not text")
        self._budget.spend(size=math.prod(attribute.shape) * attribute.dtype.itemsize)
        return h5py.Group(self._handle).attrs[name]

    def _member(self, name: str) -> Group | Tensor | None:
        key, path = name.encode(errors="surrogateescape"), f"{self._path}/{name}"
        if not self._handle.links.exists(key):
            return None
        if self._handle.links.get_info(key).type != h5py.h5l.TYPE_HARD:
            raise ModelError(f"{path} is an HDF5 link to elsewhere, which irgraph does not follow")
        self._budget.spend(objects=1)
        handle = h5py.h5o.open(self._handle, key)
        if isinstance(handle, h5py.h5g.GroupID):
            return Group(handle, path, self._budget)
        return self._tensor(handle, path) if isinstance(handle, h5py.h5d.DatasetID) else None

    def _tensor(self, dataset: Any, path: str) -> Tensor:
        properties, shape, dtype = dataset.get_create_plist(), dataset.shape, dataset.dtype
        layout, region = properties.get_layout(), self._budget.region
        if layout == h5py.h5d.VIRTUAL or properties.get_external_count():
            raise ModelError(f"{path} keeps its data in another file, which irgraph does not open")
        if shape is None or dtype.kind not in "biuf" or dtype.itemsize > 8:
            return _unreadable(path, shape or ())
        size = math.prod(shape) * dtype.itemsize
        if size == 0:
            return Tensor.of(np.empty(shape, dtype))
        if dataset.get_storage_size() == 0:
            raise ValueError(f"{path} was never written")
        if layout == h5py.h5d.CONTIGUOUS and _is_plain(dataset):
            offset = dataset.get_offset()
            if offset + size > region.size or size != dataset.get_storage_size():
                raise ValueError(f"{path} declares more data than is stored")
            return region.file.tensor(region.offset + offset, dtype, shape)
        filters = {properties.get_filter(index)[0] for index in range(properties.get_nfilters())}
        if filters - _SAFE_FILTERS:
            raise ModelError(
                f"{path} is compressed by an HDF5 plugin; save it with gzip or plainly"
            )
        self._budget.spend(size=size)
        return Tensor.of(h5py.Dataset(dataset)[()])


def _is_plain(dataset: Any) -> bool:
    """Whether the stored bits are exactly those of the NumPy type, with nothing to convert."""
    return bool(dataset.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True))


def _unreadable(path: str, shape: tuple[int, ...]) -> Tensor:
    """Strings or bfloat16. They must not block a model that is cut to do without them."""

    def refuse() -> Array:
        raise UnsupportedError(f"the weight {path} is not of a numeric type that irgraph has")

    return Tensor(DType.F32, shape, refuse)


def _as_text(value: Any) -> str:
    if not isinstance(value, bytes | str):
        raise ValueError("an attribute is not text")
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
