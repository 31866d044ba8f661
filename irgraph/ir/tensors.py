"""Constant data that is read or computed only when someone needs the numbers."""

from __future__ import annotations

import math
import mmap
import os
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from irgraph.errors import ModelError
from irgraph.ir.types import Array, DType

if TYPE_CHECKING:
    from irgraph.ir.op import Op

# A transposed chunk is gathered first and turned within the cache, so it has to fit there.
_CHUNK_BYTES = 1 << 18
_LEAST_ROWS = 24
# A larger tensor is computed in blocks. Cutting across its rows reads the file once for each block.
_BLOCK_BYTES = 1 << 24
_MOST_BLOCKS = 16
_MAPPED_AT_ONCE = 1 << 22
_COPIED_BYTES = 1 << 16


class Tensor:
    """An immutable array whose type is known without loading it.

    Nothing is cached: `load` reads or computes afresh, so a writer that streams one tensor at a
    time holds one tensor at a time. `depth` counts the deferred computations below, and `work`
    the elements that went into a tensor that is computed, not stored. Two tensors with equal
    `identity` are known to be equal without loading them.
    """

    __slots__ = ("_load", "_take", "depth", "dtype", "formula", "identity", "shape", "size", "work")

    def __init__(
        self,
        dtype: DType,
        shape: Sequence[int],
        load: Callable[[], ArrayLike],
        depth: int = 0,
        work: int = 0,
    ) -> None:
        self.dtype = dtype
        self.shape = tuple(map(int, shape))
        self.size = math.prod(self.shape)
        self.depth = depth
        self.work = work
        self.identity: Hashable = object()
        self.formula: Op | None = None
        """The op that was folded into this tensor, if it stems from weights or integer levels."""
        self._load = load
        self._take: Callable[[int, Array], Array | None] | None = None

    @classmethod
    def of(cls, array: ArrayLike, *, work: int = 0) -> Tensor:
        """Wrap an array that is already in memory, without copying it."""
        data = np.asarray(array)
        return cls.holding(DType.of(data.dtype), data, work)

    @classmethod
    def holding(cls, dtype: DType, array: Array, work: int = 0) -> Tensor:
        """Like `of`, for a dtype that NumPy's need not tell."""
        tensor = cls(dtype, array.shape, array.view, work=work)
        if array.nbytes > _BLOCK_BYTES:
            tensor._take = lambda axis, indices: array.take(indices, axis)
        return tensor

    def read_as(self, dtype: DType) -> Tensor:
        """The tensor of type `dtype` whose stored form this one holds."""
        if dtype is self.dtype:
            return self

        def decoded(stored: Array) -> Array:
            return dtype.decode(self.dtype.encode(stored).data).reshape(stored.shape)

        return Tensor(dtype, self.shape, lambda: decoded(self.load()), self.depth, self.work)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.bits // 8

    def load(self) -> Array:
        """The numbers, as a read-only array that need not be contiguous."""
        array = self.dtype.convert(self._load()).view()
        array.setflags(write=False)
        return array

    def content(self) -> Hashable:
        """Equal for tensors of one type that hold the same bits, or the same texts."""
        array = self.load()
        return tuple(array.flat) if self.dtype is DType.STRING else array.tobytes()

    def take(self, axis: int, indices: Array) -> Array | None:
        """`numpy.take` for rising indices, or None if that means loading all of a large tensor."""
        if self.nbytes <= _BLOCK_BYTES:
            return self.load().take(indices, axis)
        part = self._take(axis, indices) if self._take else None
        return None if part is None else self.dtype.convert(part)

    def blocks(self) -> Iterator[Array]:
        """All the numbers in row-major order, in pieces that are cut along one axis if possible."""
        count = min(-(-self.nbytes // _BLOCK_BYTES), _MOST_BLOCKS)
        axis = next((axis for axis, size in enumerate(self.shape) if size > 1), 0)
        if count <= 1 or not self._take:
            yield self.load()
            return
        for indices in filter(len, np.array_split(np.arange(self.shape[axis]), count)):
            block = self.take(axis, indices)
            if block is None:
                yield self.load().squeeze(tuple(range(axis)))[indices[0] :]
                return
            yield block
            del block

    def chunks(self) -> Iterator[memoryview]:
        """The little-endian, row-major bytes, a strip at a time."""
        for block in chain.from_iterable(map(_strips, self.blocks())) if self.size else ():
            yield self.dtype.encode(block if block.flags.c_contiguous else block.copy("K")).data

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"


def _strips(array: Array) -> Iterator[Array]:
    if array.nbytes <= _CHUNK_BYTES:
        yield array
    elif array[0].nbytes > _CHUNK_BYTES:
        for row in array:
            yield from _strips(row)
    else:
        rows = max(_LEAST_ROWS, _CHUNK_BYTES // array[0].nbytes)
        yield from (array[start : start + rows] for start in range(0, len(array), rows))


class MappedFile:
    """A model file whose parts are mapped on demand and released with their last view."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        except OSError as error:
            raise ModelError(
                f"{path}: cannot be opened: {error.strerror}; check its path and permissions"
            ) from None
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = self._current_stamp()
        self.size = self._stamp[0]

    def view(self, offset: int, length: int) -> memoryview:
        """Read-only bytes of the file."""
        self._check_range(offset, length)
        if self._current_stamp() != self._stamp:
            raise ModelError(f"{self.path}: the file changed after it was opened; load it again")
        if length <= _COPIED_BYTES:  # A mapping is slower to make, and holds a file descriptor.
            if hasattr(os, "pread"):
                return memoryview(os.pread(self._descriptor, length, offset))
            return memoryview(bytes(self._mapped(offset, length)) if length else b"")
        return self._mapped(offset, length)

    def _mapped(self, offset: int, length: int) -> memoryview:
        lead = offset % mmap.ALLOCATIONGRANULARITY
        mapping = mmap.mmap(
            self._descriptor, lead + length, access=mmap.ACCESS_READ, offset=offset - lead
        )
        return memoryview(mapping)[lead:]

    def tensor(self, offset: int, dtype: DTypeLike, shape: Sequence[int]) -> Tensor:
        """The row-major array that starts at `offset`."""
        stored = np.dtype(dtype)
        length = math.prod(shape) * stored.itemsize
        self._check_range(offset, length)
        tensor = Tensor(DType.of(stored), shape, partial(self._array, offset, stored, shape))
        if length > _BLOCK_BYTES:
            tensor._take = partial(self._take, offset, stored, tensor.shape)
        return tensor

    def _array(self, offset: int, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
        length = math.prod(shape) * dtype.itemsize
        return np.frombuffer(self.view(offset, length), dtype).reshape(shape)

    def _take(
        self, offset: int, dtype: np.dtype[Any], shape: Sequence[int], axis: int, indices: Array
    ) -> Array:
        """Mapped pages count as memory, so only a slab of the tensor is mapped at a time."""
        before, size, after = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
        result = np.empty((before, len(indices), after), dtype)
        cell = after * dtype.itemsize
        rows, cells = max(_MAPPED_AT_ONCE // (size * cell), 1), max(_MAPPED_AT_ONCE // cell, 1)
        for row, first in product(range(0, before, rows), range(0, size, cells)):
            low, high = np.searchsorted(indices, [first, first + cells])
            if low < high:
                extent = min(rows, before - row), min(cells, size - first), after
                slab = self._array(offset + (row * size + first) * cell, dtype, extent)
                chosen = indices[low:high] - first
                is_run = chosen[-1] - chosen[0] == high - low - 1
                result[row : row + rows, low:high] = slab[
                    :, slice(chosen[0], chosen[-1] + 1) if is_run else chosen
                ]
        return result.reshape(*shape[:axis], len(indices), *shape[axis + 1 :])

    def _check_range(self, offset: int, length: int) -> None:
        if offset < 0 or length < 0 or offset + length > self.size:
            raise ModelError(
                f"{self.path}: the file is truncated or damaged: it has {self.size} bytes, "
                f"but declares data up to byte {offset + length}; copy or download it again"
            )

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns
