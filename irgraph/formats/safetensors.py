"""The safetensors format without loading all tensors at once, as its own library would."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from irgraph.ir.tensors import Tensor

LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000


def read_header(data: bytes | memoryview) -> tuple[dict[str, Any], Any, int]:
    """The entries of the tensors, the metadata, and where the data start; or a `ValueError`."""
    start = LENGTH_BYTES + int.from_bytes(data[:LENGTH_BYTES], "little")
    if start > min(len(data), _MAX_HEADER_BYTES) or data[LENGTH_BYTES : LENGTH_BYTES + 1] != b"{":
        raise ValueError("it does not start with a whole safetensors header")
    entries = json.loads(bytes(data[LENGTH_BYTES:start]))
    return entries, entries.pop("__metadata__", {}), start


def write_safetensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None
) -> None:
    """Write a file that `safetensors.torch.load_file` reads."""
    with path.open("wb") as file:
        file.write(header(tensors, {"format": "pt", **(metadata or {})}))
        file.writelines(data_chunks(tensors))


def header(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> bytes:
    entries: dict[str, object] = {"__metadata__": metadata}
    offset = 0
    for name, tensor in _in_file_order(tensors):
        span = [offset, offset := offset + tensor.nbytes]
        entries[name] = {"dtype": tensor.dtype.name, "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % LENGTH_BYTES)
    return len(text).to_bytes(LENGTH_BYTES, "little") + text


def data_chunks(tensors: Mapping[str, Tensor]) -> Iterator[memoryview]:
    for _, tensor in _in_file_order(tensors):
        yield from tensor.chunks()


def _in_file_order(tensors: Mapping[str, Tensor]) -> list[tuple[str, Tensor]]:
    # The format allows no gaps, so only the order can keep each tensor aligned.
    return sorted(tensors.items(), key=lambda item: -item[1].dtype.bits)
