"""The groups of a Keras HDF5 file, and its arrays without a copy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from irgraph.errors import ModelError, UnsupportedError
from irgraph.formats.hdf5 import (
    open_file,
    read_array,
    read_text_attribute,
    reporting_damage,
    require_hard_link,
    require_own_data,
)
from irgraph.formats.untrusted import MAX_VALUES, Budget
from irgraph.frontends.keras.files.byte_ranges import Region
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, DType

MAX_GROUP_DEPTH = 200

# HDF5 has no bfloat16, so h5py stores it as two bytes of no type.
_BFLOAT16 = np.dtype("V2")


@contextmanager
def open_hdf5(region: Region) -> Iterator[Group]:
    """The root group. Its tensors stay valid after the file is closed."""
    with open_file(region.view()) as file:
        with reporting_damage():
            root = h5py.h5g.open(file.id, b"/")
        yield Group(root, "", region, Budget(region.size, values=region.size))


class Group:
    """A group that follows no link but the hard ones of its own file."""

    def __init__(self, handle: Any, path: str, region: Region, budget: Budget) -> None:
        self._region = region
        self._handle = handle
        self._path = path
        self._budget = budget

    def text(self, attribute: str) -> str | None:
        with reporting_damage():
            value = self._attribute(attribute)
            return None if value is None else _as_text(value)

    def names(self, attribute: str) -> list[str] | None:
        """A list of strings, which Keras spreads over numbered attributes when it is long."""
        with reporting_damage():
            parts = [self._attribute(attribute)]
            if parts[0] is None:
                parts = []
                while (part := self._attribute(f"{attribute}{len(parts)}")) is not None:
                    parts.append(part)
            return [_as_text(name) for part in parts for name in part] if parts else None

    def find(self, path: str) -> Group | Tensor | None:
        """The group or array at a relative path."""
        found: Group | Tensor | None = self
        with reporting_damage():
            for name in filter(None, path.split("/")):
                found = found._member(name) if isinstance(found, Group) else None
        return found

    def group(self, path: str) -> Group | None:
        found = self.find(path)
        return found if isinstance(found, Group) else None

    def tensors(self, wanted: Callable[[str], bool]) -> dict[str, Tensor]:
        """The arrays below this group whose relative paths are wanted."""
        links: dict[bytes, int] = {}

        def note(key: bytes, info: Any) -> bool | None:
            links[key] = info.type
            return key.count(b"/") > MAX_GROUP_DEPTH or len(links) > MAX_VALUES or None

        with reporting_damage():
            if self._handle.links.visit(note, info=True):
                raise ModelError("its HDF5 groups are deeper, or more, than the limit")
            paths = {key: path for key in links if wanted(path := _as_text(key))}
            for key, kind in links.items():
                self._require_hard(key, kind)
            members = {path: self._open(key) for key, path in paths.items()}
        return {path: member for path, member in members.items() if isinstance(member, Tensor)}

    def _attribute(self, name: str) -> Any:
        return read_text_attribute(self._handle, name, self._budget.spend)

    def _member(self, name: str) -> Group | Tensor | None:
        key = name.encode(errors="surrogateescape")
        if not self._handle.links.exists(key):
            return None
        self._require_hard(key, self._handle.links.get_info(key).type)
        return self._open(key)

    def _require_hard(self, key: bytes, kind: int) -> None:
        require_hard_link(f"{self._path}/{_as_text(key)}", kind)

    def _open(self, key: bytes) -> Group | Tensor | None:
        path = f"{self._path}/{_as_text(key)}"
        self._budget.spend(values=1)
        handle = h5py.h5o.open(self._handle, key)
        if isinstance(handle, h5py.h5g.GroupID):
            return Group(handle, path, self._region, self._budget)
        return self._tensor(handle, path) if isinstance(handle, h5py.h5d.DatasetID) else None

    def _tensor(self, dataset: Any, path: str) -> Tensor:
        require_own_data(dataset, path)
        shape, dtype = dataset.shape, dataset.dtype
        if shape is not None and dtype == _BFLOAT16:
            bits = self._array(dataset, path, DType.BF16.stored)
            return bits.read_as(DType.BF16)
        if shape is None or dtype.kind not in "biuf" or dtype.itemsize > 8:
            return _unreadable(path, shape or ())
        return self._array(dataset, path, dtype)

    def _array(self, dataset: Any, path: str, dtype: np.dtype[Any]) -> Tensor:
        shape, region = dataset.shape, self._region
        size = math.prod(shape) * dtype.itemsize
        if size == 0:
            return Tensor.of(np.empty(shape, dtype))
        if dataset.get_storage_size() == 0:
            raise ValueError(f"{path} was never written")
        is_contiguous = dataset.get_create_plist().get_layout() == h5py.h5d.CONTIGUOUS
        if is_contiguous and _is_plain(dataset):
            offset = dataset.get_offset()
            if offset + size > region.size or size != dataset.get_storage_size():
                raise ValueError(f"{path} declares more data than is stored")
            return region.file.tensor(region.offset + offset, dtype, shape)
        return Tensor.of(np.asarray(read_array(dataset, path, self._budget.spend)).view(dtype))


def _is_plain(dataset: Any) -> bool:
    """Whether the stored bits are exactly those of the NumPy type, with nothing to convert."""
    return bool(dataset.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True))


def _unreadable(path: str, shape: tuple[int, ...]) -> Tensor:
    """Strings, for one. They must not block a model that is cut to do without them."""

    def refuse() -> Array:
        raise UnsupportedError(
            f"the weight {path} is not of a numeric type that irgraph has; "
            "cut its layer off with --input or --output"
        )

    return Tensor(DType.F32, shape, refuse)


def _as_text(value: Any) -> str:
    if not isinstance(value, bytes | str):
        raise ValueError("an attribute is not text")
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
