"""TensorFlow's checkpoints: an index of tensors, and data shards that hold their bytes."""

from __future__ import annotations

import math
import os
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from irgraph.errors import ModelError
from irgraph.formats.protobuf_reader import read_varint
from irgraph.formats.unknown_files import open_part
from irgraph.formats.untrusted import reporting_damage
from irgraph.frontends.tensorflow.files.decoding import decode_dtype, decode_fixed_shape
from irgraph.frontends.tensorflow.files.finding import member
from irgraph.frontends.tensorflow.files.leveldb import masked_checksum, read_table
from irgraph.frontends.tensorflow.files.parsing import parse_message
from irgraph.frontends.tensorflow.model.nodes import ForeignType
from irgraph.ir.tensors import MappedFile, Tensor
from irgraph.ir.types import Array, DType


class Checkpoint(dict[str, Tensor]):
    """The numeric tensors by their keys, mapped from the shards. Opening verifies the checksums."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self._index = member(prefix, "index")
        if not os.path.exists(self._index):
            raise ModelError(
                f"{self._index} is missing; a checkpoint needs its .index and .data files, "
                "and one in the single-file format of TensorFlow 0.11 must be saved again"
            )
        with reporting_damage(self._index):
            table = dict(read_table(open_part(self._index)))
            header = parse_message("BundleHeader", table.pop(b"", b""))
            self._entries = {key: parse_message("BundleEntry", data) for key, data in table.items()}
            if header.endianness or header.num_shards < 1:
                raise ValueError("its header is missing, or not that of a little-endian machine")
            self._shards = [self._open(n, header.num_shards) for n in range(header.num_shards)]
            self._require_no_overlap()
            for key, entry in self._entries.items():
                self._verify(key, entry)
            for key, entry in self._entries.items():
                dtype = decode_dtype(entry.dtype)
                if not key.startswith(b"\0") and isinstance(dtype, DType) and dtype.bits:
                    self[key.decode(errors="replace")] = self._tensor(key, entry, dtype)

    def _open(self, number: int, count: int) -> MappedFile:
        path = member(self.prefix, f"data-{number:05}-of-{count:05}")
        if not os.path.exists(path):
            raise ModelError(f"{path} is missing; it is shard {number + 1} of {count} of the data")
        return open_part(path)

    def _require_no_overlap(self) -> None:
        """Entries that share their bytes would let a small file stand for a huge model."""
        places = sorted((e.shard_id, e.offset, e.size) for e in self._entries.values() if e.size)
        for (shard, offset, size), following in pairwise(places):
            if (shard, offset + size) > following[:2]:
                raise ValueError("its tensors overlap")

    def _verify(self, key: bytes, entry: Any) -> None:
        dtype = decode_dtype(entry.dtype)
        if entry.slices or dtype == ForeignType("variant"):
            return
        if not 0 <= entry.shard_id < len(self._shards):
            raise ValueError(f"there is no shard {entry.shard_id}")
        shard = self._shards[entry.shard_id]
        parts = [shard.view(entry.offset, entry.size)]
        if dtype is DType.STRING:
            parts = _with_plain_lengths(parts[0], math.prod(decode_fixed_shape(entry.shape)))
        if masked_checksum(*parts) != entry.crc32c:
            name = key.strip(b"\0").partition(b"\0")[0].decode(errors="replace")
            raise ModelError(
                f"{shard.path}: the checksum of {name} fails; the file is damaged or belongs to "
                "another checkpoint, so copy or download it again"
            )

    def _tensor(self, key: bytes, entry: Any, dtype: DType) -> Tensor:
        shape = decode_fixed_shape(entry.shape)
        if entry.slices:
            return self._joined(key, entry, dtype, shape)
        if entry.size != math.prod(shape) * dtype.stored.itemsize:
            raise ValueError(f"{entry.size} bytes are stored for the shape {list(shape)}")
        shard = self._shards[int(entry.shard_id)]
        return shard.tensor(entry.offset, dtype.stored, shape).read_as(dtype)

    def _joined(self, key: bytes, entry: Any, dtype: DType, shape: tuple[int, ...]) -> Tensor:
        """A partitioned variable, whose parts have entries of their own."""
        parts: list[tuple[tuple[slice, ...], Tensor]] = []
        for piece in entry.slices:
            extents = [(extent.start, extent.length or -1) for extent in piece.extent]
            index = tuple(slice(start, start + n if n > 0 else None) for start, n in extents)
            sizes = tuple(len(range(n)[cut]) for n, cut in zip(shape, index, strict=True))
            stored = self._entries.get(_slice_key(key, extents))
            if stored is None or stored.slices or decode_fixed_shape(stored.shape) != sizes:
                raise ValueError("a part of a partitioned variable is missing")
            parts.append((index, self._tensor(key, stored, dtype)))
        if sum(part.size for _, part in parts) != math.prod(shape):
            raise ValueError("the parts of a partitioned variable do not fill it")

        def load() -> Array:
            whole = np.zeros(shape, dtype.numpy)
            for index, part in parts:
                whole[index] = part.load()
            return whole

        return Tensor(dtype, shape, load)


def _with_plain_lengths(data: memoryview, count: int) -> list[memoryview]:
    """Strings start with their lengths as varints, but are summed with these as 32-bit numbers."""
    lengths = bytearray()
    position = 0
    try:
        for _ in range(count):
            length, position = read_varint(data, position)
            lengths += (length & 0xFFFFFFFF).to_bytes(4, "little")
    except ValueError:
        return [data]
    return [memoryview(bytes(lengths)), data[position:]]


def _slice_key(key: bytes, extents: list[tuple[int, int]]) -> bytes:
    """The key of one part, in the order-preserving code that TensorFlow uses for it."""
    code = b"\0" + key + b"\0\1" + (bytes([1, len(extents)]) if extents else b"\0")
    for number in (number for extent in extents for number in extent):
        size = max(number, ~number).bit_length() // 7 + 1
        code += (number % 256**size ^ (2**size - 1) << 7 * size).to_bytes(size, "big")
    return code
