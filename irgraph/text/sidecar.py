"""The weights beside an .ir file: safetensors, with a checksum that ties them to the text."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from irgraph.formats.safetensors import data_chunks, header, read_header
from irgraph.formats.unknown_files import open_part
from irgraph.formats.untrusted import crc32_of, reporting_damage
from irgraph.ir.tensors import MappedFile, Tensor
from irgraph.ir.types import DType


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
    """The tensors by key, and the checksum that the header states and that they must have."""
    file = open_part(path)
    with reporting_damage(path, TypeError, KeyError, AttributeError, RecursionError):
        entries, metadata, start = read_header(file.view(0, file.size))
        tensors = {key: _tensor(file, start, entry) for key, entry in entries.items()}
        if checksum := metadata.get("checksum", ""):
            provisional = bytes(file.view(0, start)).replace(checksum.encode(), b"0" * 8, 1)
            crc = crc32_of(file, start, file.size - start, zlib.crc32(provisional))
            if f"{crc:08x}" != checksum:
                raise ValueError("its checksum fails")
        return tensors, checksum


def _tensor(file: MappedFile, data_start: int, entry: Any) -> Tensor:
    shape, (start, stop) = entry["shape"], entry["data_offsets"]
    if not all(type(number) is int and number >= 0 for number in (*shape, start, stop)):
        raise ValueError("a size is not a whole number")
    dtype = DType[entry["dtype"]]
    tensor = file.tensor(data_start + start, dtype.stored, shape).read_as(dtype)
    if tensor.nbytes != stop - start:
        raise ValueError("a tensor does not fill its place")
    return tensor
