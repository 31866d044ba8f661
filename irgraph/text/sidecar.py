"""The weights beside an .ir file: safetensors, with a checksum that ties them to the text."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from irgraph.errors import ModelError
from irgraph.formats.safetensors import LENGTH_BYTES, data_chunks, header
from irgraph.ir.tensors import MappedFile, Tensor
from irgraph.ir.types import DType
from irgraph.unknown_files import open_part

_MAX_HEADER_BYTES = 100_000_000


def write_sidecar(path: Path, tensors: Mapping[str, Tensor]) -> str:
    """Gives a checksum that is also in the header, by which a text can know its own weights."""
    with path.open("wb") as file:
        file.write(provisional := header(tensors, {"checksum": f"{0:08x}"}))
        crc = zlib.crc32(provisional)
        for chunk in data_chunks(tensors):
            file.write(chunk)
            crc = zlib.crc32(chunk, crc)
        file.seek(0)
        file.write(header(tensors, {"checksum": (checksum := f"{crc:08x}")}))
    return checksum


def read_sidecar(path: Path) -> tuple[dict[str, Tensor], str]:
    """The tensors by key, and the checksum that the header states."""
    file = open_part(path)
    length = int.from_bytes(file.view(0, LENGTH_BYTES), "little")
    try:
        if length > _MAX_HEADER_BYTES:
            raise ValueError
        entries = json.loads(bytes(file.view(LENGTH_BYTES, length)))
        checksum = entries.pop("__metadata__", {}).get("checksum", "")
        start = LENGTH_BYTES + length
        return {key: _tensor(file, start, entry) for key, entry in entries.items()}, checksum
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
