"""Constant data that is read or computed only when someone needs the numbers."""

from __future__ import annotations

import math
import mmap
import os
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from irgraph.errors import ModelError
from irgraph.ir.types import Array, DType

if TYPE_CHECKING:
    from irgraph.ir.op import Op

# A transposed chunk is gathered first and turned within the cache, so it has to fit there.
_CHUNK_BYTES = 1 << 18
_LEAST_ROWS = 24


class Tensor:
    """An immutable array whose type is known without loading it.

    Nothing is cached: `load` reads or computes afresh, so a writer that streams one tensor at a
    time holds one tensor at a time. `depth` counts the deferred computations below, and `work`
    the elements that went into a tensor that is computed, not stored. Two tensors with equal
    `identity` are known to be equal without loading them.
    """

    __slots__ = ("_load", "depth", "dtype", "formula", "identity", "shape", "work")

    def __init__(
        self,
        dtype: DType,
        shape: Sequence[int],
        load: Callable[[], ArrayLike],
        depth: int = 0,
        work: int = 0,
    ) -> None:
        self.dtype = dtype
        self.shape = tuple(int(size) for size in shape)
        self.depth = depth
        self.work = work
        self.identity: Hashable = object()
        self.formula: Op | None = None
        """The op that was folded into this tensor, if it stems from weights or integer levels."""
        self._load = load

    @classmethod
    def of(cls, array: ArrayLike, *, work: int = 0) -> Tensor:
        """Wrap an array that is already in memory, without copying it."""
        data = np.asarray(array)
        return cls(DType.of(data.dtype), data.shape, lambda: data, work=work)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.bits // 8

    def load(self) -> Array:
        """The numbers, as a read-only array that need not be contiguous."""
        array = self.dtype.convert(self._load()).view()
        array.flags.writeable = False
        return array

    def chunks(self) -> Iterator[memoryview]:
        """The little-endian, row-major bytes, a strip at a time."""
        for block in _blocks(self.load()) if self.size else ():
            yield self.dtype.encode(block if block.flags.c_contiguous else block.copy("K")).data

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"


def _blocks(array: Array) -> Iterator[Array]:
    if array.nbytes <= _CHUNK_BYTES:
        yield array
    elif array[0].nbytes > _CHUNK_BYTES:
        for row in array:
            yield from _blocks(row)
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
            raise ModelError(f"{path}: cannot be opened: {error.strerror}") from None
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = self._current_stamp()
        self.size = self._stamp[0]

    def view(self, offset: int, length: int) -> memoryview:
        """Read-only bytes of the file."""
        self._check_range(offset, length)
        if self._current_stamp() != self._stamp:
            raise ModelError(f"{self.path}: the file changed after it was opened; load it again")
        if length == 0:
            return memoryview(b"")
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

        def load() -> Array:
            array = np.frombuffer(self.view(offset, length), stored).reshape(shape)
            # Copy small arrays, so that they hold no file descriptor.
            return array.copy() if length <= 1 << 16 else array

        return Tensor(DType.of(stored), shape, load)

    def _check_range(self, offset: int, length: int) -> None:
        if offset < 0 or length < 0 or offset + length > self.size:
            raise ModelError(
                f"{self.path}: the file is truncated or damaged: it has {self.size} bytes, "
                f"but declares data up to byte {offset + length}"
            )

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns
