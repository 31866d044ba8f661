"""Reading MAT v7.3 files, which are HDF5. Nothing outside the file is opened."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import h5py
import numpy as np

from irgraph.errors import ModelError
from irgraph.frontends.matconvnet.values import (
    EMPTY,
    Budget,
    MatValue,
    Opaque,
    Struct,
    characters,
    damaged,
)
from irgraph.ir.tensors import MappedFile, Tensor

_NUMERIC = {"double", "single", "logical"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
# HDF5 would look for any other filter among the plugins on disk.
_BUILT_IN_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}


def read_mat73(file: MappedFile, wanted: Collection[str]) -> Struct:
    """The variables of these names."""
    try:
        with file.path.open("rb") as stream, h5py.File(stream, "r") as root:
            reader = _Reader(root, Budget(file.size))
            return {name: reader.value(_member(root, name), 0) for name in root if name in wanted}
    except (OSError, LookupError, RuntimeError, ValueError, TypeError, OverflowError) as error:
        raise damaged(error) from error


def _member(group: Any, name: str) -> Any:
    if "/" in name or group.id.links.get_info(name.encode()).type != h5py.h5l.TYPE_HARD:
        raise ModelError(f"{name} is an HDF5 link to elsewhere, which irgraph does not follow")
    return group[name]


def _matlab_class(item: Any) -> str:
    if "MATLAB_class" not in item.attrs:
        return ""
    attribute = item.attrs.get_id("MATLAB_class")
    if attribute.shape != () or attribute.get_type().get_class() != h5py.h5t.STRING:
        raise ValueError("MATLAB_class is not text")
    name = item.attrs["MATLAB_class"]
    return name.decode("latin-1") if isinstance(name, bytes) else str(name)


class _Reader:
    def __init__(self, root: Any, budget: Budget) -> None:
        self._root = root
        self._budget = budget
        self._known: dict[Any, MatValue] = {}

    def value(self, item: Any, depth: int) -> MatValue:
        """Each object is read once, however many references lead to it."""
        self._budget.spend(values=1, depth=depth)
        if item.id not in self._known:
            self._known[item.id] = self._read(item, depth)
        return self._known[item.id]

    def _read(self, item: Any, depth: int) -> MatValue:
        kind = _matlab_class(item)
        if isinstance(item, h5py.Group):
            return self._structs(item, depth) if kind == "struct" else Opaque("object")
        if "MATLAB_empty" in item.attrs:  # The data are then the dimensions.
            return "" if kind == "char" else EMPTY
        if kind == "cell":
            return self._referenced(item, depth)
        if kind not in {"char", *_NUMERIC} or item.dtype.kind not in "iuf":
            return Opaque("complex array" if kind in _NUMERIC else "object")
        array = np.atleast_2d(self._data(item)).T
        return characters(array, self._budget) if kind == "char" else Tensor.of(array)

    def _structs(self, group: Any, depth: int) -> MatValue:
        """In a struct array each field is a list of references, with no class of its own."""
        members = {name: _member(group, name) for name in group}
        if not members or any(map(_matlab_class, members.values())):
            return {name: self.value(member, depth + 1) for name, member in members.items()}
        columns = [self._referenced(member, depth) for member in members.values()]
        return [dict(zip(members, row, strict=True)) for row in zip(*columns, strict=True)]

    def _referenced(self, item: Any, depth: int) -> list[MatValue]:
        if (
            not isinstance(item, h5py.Dataset)
            or h5py.check_ref_dtype(item.dtype) is not h5py.Reference
        ):
            raise ValueError("a cell or struct array holds no references")
        self._budget.spend(values=item.size or 0)
        return [self.value(self._root[each], depth + 1) for each in np.ravel(self._data(item))]

    def _data(self, dataset: Any) -> Any:
        if dataset.is_virtual or dataset.external:
            raise ModelError("an array keeps its data in another file, which irgraph does not open")
        properties = dataset.id.get_create_plist()
        filters = {properties.get_filter(index)[0] for index in range(properties.get_nfilters())}
        if not filters <= _BUILT_IN_FILTERS:
            raise ModelError("an array is compressed by an HDF5 plugin; save it again in MATLAB")
        cells = max(math.prod(dataset.shape), math.prod(dataset.chunks or ()))
        self._budget.spend(size=cells * dataset.dtype.itemsize)
        if cells and not dataset.id.get_storage_size():
            raise ValueError("an array was never written")
        return dataset[()]
