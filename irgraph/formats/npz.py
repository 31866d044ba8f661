"""A model's inputs in an .npz file, by name or in order."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from irgraph.errors import RunError, listed
from irgraph.ir.types import Array

# How arrays that are not named after the inputs may be numbered; the first is NumPy's own way.
_NUMBERED = ("arr_{}", "in_{}")


class StoredArray:
    """An array that is read from front to back, so that it need not fit in memory."""

    def __init__(self, stream: IO[bytes]) -> None:
        npy = np.lib.format
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, self._by_columns, self._dtype = read_header(stream)
        if self._dtype.kind not in "biuf":
            raise ValueError("not numbers")
        self._stream = stream

    def whole(self) -> Array:
        return self._read(self.shape)

    def __iter__(self) -> Iterator[Array]:
        """The rows."""
        if self._by_columns:
            return iter(self.whole())
        return (self._read(self.shape[1:]) for _ in range(self.shape[0]))

    def _read(self, shape: tuple[int, ...]) -> Array:
        data = bytearray(self._stream.read(math.prod(shape) * self._dtype.itemsize))
        return np.frombuffer(data, self._dtype).reshape(
            shape, order="F" if self._by_columns else "C"
        )


@contextmanager
def open_inputs(path: Path, names: Sequence[str]) -> Iterator[list[StoredArray]]:
    """The array for each of these inputs. What goes wrong while they are read is a `RunError`."""
    try:
        with zipfile.ZipFile(path) as archive:
            held = [member.removesuffix(".npy") for member in archive.namelist()]
            numbered = ([key.format(i) for i in range(len(names))] for key in _NUMBERED)
            spellings = names, [name.removesuffix(":0") for name in names], *numbered
            keys = next((keys for keys in spellings if set(keys) <= set(held)), None)
            if keys is None:
                raise RunError(
                    f"{path} holds {listed(held) or 'nothing'}, but the model's inputs are "
                    f"{listed(names)}; save one array under each of these names"
                )
            yield [StoredArray(archive.open(f"{key}.npy")) for key in keys]
    except OSError as error:
        raise RunError(f"{path} cannot be read: {error.strerror or error}") from None
    except (ValueError, KeyError, EOFError, OverflowError, zipfile.BadZipFile, zlib.error):
        raise RunError(f"{path} is not an .npz file of numbers; use numpy.savez") from None
