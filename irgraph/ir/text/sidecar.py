"""The safetensors container, written and read a tensor at a time.

The library of that name wants every tensor in memory to write, and copies to read.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from irgraph.errors import ModelError
from irgraph.ir.tensors import MappedFile, Tensor
from irgraph.ir.types import DType

_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000


def write_safetensors(path: Path, tensors: Mapping[str, Tensor]) -> str:
    """Gives a checksum that is also in the header, by which a text can know its own weights."""
    # Wide elements go first, so that every tensor is aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].dtype.numpy.itemsize)
    entries, offset = {}, 0
    for key, tensor in ordered:
        span = [offset, offset := offset + tensor.nbytes]
        entries[key] = {"dtype": tensor.dtype.name, "shape": tensor.shape, "data_offsets": span}
    with path.open("wb") as file:
        file.write(provisional := _header(entries, f"{0:08x}"))
        crc = zlib.crc32(provisional)
        for chunk in (chunk for _, tensor in ordered for chunk in tensor.chunks()):
            file.write(chunk)
            crc = zlib.crc32(chunk, crc)
        file.seek(0)
        file.write(_header(entries, checksum := f"{crc:08x}"))
    return checksum


def read_safetensors(path: Path) -> tuple[dict[str, Tensor], str]:
    """The tensors by key, and the checksum that the header states."""
    if not path.is_file():
        raise ModelError(f"{path}: there is no such file")
    file = MappedFile(path)
    length = int.from_bytes(file.view(0, _LENGTH_BYTES), "little")
    try:
        if length > _MAX_HEADER_BYTES:
            raise ValueError
        entries = json.loads(bytes(file.view(_LENGTH_BYTES, length)))
        checksum = entries.pop("__metadata__", {}).get("checksum", "")
        start = _LENGTH_BYTES + length
        return {key: _tensor(file, start, entry) for key, entry in entries.items()}, checksum
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise ModelError(f"{path}: is damaged, or not a safetensors file; copy it again") from None


def _header(entries: Mapping[str, object], checksum: str) -> bytes:
    text = json.dumps({"__metadata__": {"checksum": checksum}, **entries}, separators=(",", ":"))
    padded = text.encode() + b" " * (-len(text) % _LENGTH_BYTES)
    return len(padded).to_bytes(_LENGTH_BYTES, "little") + padded


def _tensor(file: MappedFile, data_start: int, entry: Any) -> Tensor:
    shape, (start, stop) = entry["shape"], entry["data_offsets"]
    if not all(type(number) is int and number >= 0 for number in (*shape, start, stop)):
        raise ValueError
    tensor = file.tensor(data_start + start, DType[entry["dtype"]].numpy.newbyteorder("<"), shape)
    if tensor.nbytes != stop - start:
        raise ValueError
    return tensor
