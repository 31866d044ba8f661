"""The safetensors container, written and read a tensor at a time.

The library of that name wants every tensor in memory to write, and copies to read.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from irgraph.errors import ModelError
from irgraph.ir.tensors import MappedFile, Tensor
from irgraph.ir.types import DType

_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000


def write_safetensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    # Wide elements go first, so that every tensor is aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].dtype.numpy.itemsize)
    entries, offset = {}, 0
    for key, tensor in ordered:
        span = [offset, offset := offset + tensor.nbytes]
        entries[key] = {"dtype": tensor.dtype.name, "shape": tensor.shape, "data_offsets": span}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % _LENGTH_BYTES)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header)
        for _, tensor in ordered:
            file.writelines(tensor.chunks())


def read_safetensors(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise ModelError(f"{path}: there is no such file")
    file = MappedFile(path)
    length = int.from_bytes(file.view(0, _LENGTH_BYTES), "little")
    try:
        if length > _MAX_HEADER_BYTES:
            raise ValueError
        entries = json.loads(bytes(file.view(_LENGTH_BYTES, length)))
        entries.pop("__metadata__", None)
        return {key: _tensor(file, _LENGTH_BYTES + length, entry) for key, entry in entries.items()}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise ModelError(f"{path}: is damaged, or not a safetensors file; copy it again") from None


def _tensor(file: MappedFile, data_start: int, entry: Any) -> Tensor:
    shape, (start, stop) = entry["shape"], entry["data_offsets"]
    if not all(type(number) is int and number >= 0 for number in (*shape, start, stop)):
        raise ValueError
    tensor = file.tensor(data_start + start, DType[entry["dtype"]].numpy.newbyteorder("<"), shape)
    if tensor.nbytes != stop - start:
        raise ValueError
    return tensor
