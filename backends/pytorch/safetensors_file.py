"""Writing the safetensors format one tensor at a time, which its own library cannot do."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from irgraph.ir.tensors import Tensor

_ALIGNMENT = 8


def write_safetensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None
) -> None:
    """Write a file that `safetensors.torch.load_file` reads."""
    # The format allows no gaps, so only the order can keep each tensor aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].dtype.numpy.itemsize)
    header: dict[str, object] = {"__metadata__": {"format": "pt", **(metadata or {})}}
    offset = 0
    for name, tensor in ordered:
        span = [offset, offset + tensor.nbytes]
        header[name] = {"dtype": tensor.dtype.name, "shape": tensor.shape, "data_offsets": span}
        offset += tensor.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, tensor in ordered:
            file.writelines(tensor.chunks())
