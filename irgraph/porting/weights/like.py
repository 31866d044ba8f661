"""Checking names and shapes against one of the target's own weight files."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from irgraph.formats.safetensors import read_header
from irgraph.ir.tensors import Tensor
from irgraph.porting.errors import PortError
from irgraph.porting.weights.pickled_shapes import Shapes, pickled_shapes

MAX_INDEX_BYTES = 1 << 24
"""For the part of a file that lists its tensors."""

_LEGACY_PREAMBLE = 3  # Before version 1.6, PyTorch wrote this many small pickles first.
_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, EOFError, RuntimeError, SyntaxError),
    *(OverflowError, TokenError, zipfile.BadZipFile, zlib.error),
)


def require_like(tensors: Mapping[str, Tensor], path: Path) -> None:
    wanted = read_shapes(path)
    problems = [
        f"{name} is {list(tensor.shape)}, but should be {list(wanted[name])}"
        for name, tensor in tensors.items()
        if wanted.get(name, tensor.shape) != tensor.shape
    ]
    missing = [f"{name} {list(wanted[name])} is missing" for name in wanted if name not in tensors]
    extra = [
        f"{n} {list(t.shape)} is not in that file" for n, t in tensors.items() if n not in wanted
    ]
    # In turns, so that a shortened list still shows both sides of a wrong name.
    paired = min(len(missing), len(extra))
    problems += [line for pair in zip(missing, extra, strict=False) for line in pair]
    problems += missing[paired:] + extra[paired:]
    if problems:
        raise PortError.listing(f"the weights are not like those of {path}", problems)


def read_shapes(path: Path) -> Shapes:
    """From a .safetensors, .pth or .npz file, told apart by content. No numbers are read."""
    try:
        with path.open("rb") as file:
            shapes = _shapes(file)
    except OSError as error:
        raise PortError(f"{path} cannot be read: {error.strerror or error}") from None
    except _DAMAGE:
        shapes = {}
    if not shapes:
        raise PortError(
            f"{path} is damaged, or is not a .safetensors file, a .pth file of a state_dict, or "
            "an .npz file"
        )
    return shapes


def _shapes(file: IO[bytes]) -> Shapes:
    head = file.read(MAX_INDEX_BYTES)
    if head[8:9] == b"{":
        return {key: tuple(entry["shape"]) for key, entry in read_header(head)[0].items()}
    if not head.startswith(b"PK"):
        stream = io.BytesIO(head)
        return [pickled_shapes(stream) for _ in range(_LEGACY_PREAMBLE + 1)][-1]
    with zipfile.ZipFile(file) as archive:
        if any(member.compress_type > zipfile.ZIP_DEFLATED for member in archive.infolist()):
            return {}
        for name in archive.namelist():
            if name.endswith("/data.pkl"):
                with archive.open(name) as member:
                    return pickled_shapes(io.BytesIO(member.read(MAX_INDEX_BYTES)))
        return {name.removesuffix(".npy"): _npy_shape(archive, name) for name in archive.namelist()}


def _npy_shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    with archive.open(name) as member:
        start = io.BytesIO(member.read(1 << 14))
    if np.lib.format.read_magic(start) == (1, 0):
        return np.lib.format.read_array_header_1_0(start)[0]
    return np.lib.format.read_array_header_2_0(start)[0]
