"""Reading MAT v7.3 files, which are HDF5. Nothing outside the file is opened."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import h5py
import numpy as np

from irgraph.formats.hdf5 import (
    open_file,
    read_array,
    read_text_attribute,
    reporting_damage,
    require_hard_link,
)
from irgraph.formats.untrusted import Budget
from irgraph.frontends.matconvnet.values import (
    EMPTY,
    MatValue,
    Opaque,
    Struct,
    characters,
)
from irgraph.ir.tensors import MappedFile, Tensor

_NUMERIC = {"double", "single", "logical"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def read_mat73(file: MappedFile, wanted: Collection[str]) -> Struct:
    """The variables of these names."""
    with open_file(file.view(0, file.size)) as root, reporting_damage():
        reader = _Reader(root, Budget(file.size))
        return {name: reader.value(_member(root, name), 0) for name in root if name in wanted}


def _member(group: Any, name: str) -> Any:
    if "/" in name:  # A path could pass through a link.
        raise ValueError(f"a member is called {name}")
    require_hard_link(name, group.id.links.get_info(name.encode()).type)
    return group[name]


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
        kind = self._class_of(item)
        if isinstance(item, h5py.Group):
            return self._structs(item, depth) if kind == "struct" else Opaque("object")
        if not isinstance(item, h5py.Dataset):
            raise ValueError("a value is neither an array nor a struct")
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
        if not members or any(map(self._class_of, members.values())):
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
        return read_array(dataset.id, "an array", self._budget.spend)

    def _class_of(self, item: Any) -> str:
        name = read_text_attribute(item.id, "MATLAB_class", self._budget.spend)
        if name is not None and not isinstance(name, bytes | str):
            raise ValueError("MATLAB_class is not one word")
        return name.decode("latin-1") if isinstance(name, bytes) else name or ""
