"""Writing .safetensors, .pth and .npz files, one tensor at a time and with no framework."""

from __future__ import annotations

import math
import pickle
import zipfile
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np

from irgraph.errors import UnsupportedError, UsageError
from irgraph.formats.safetensors import write_safetensors
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType

Writer: TypeAlias = Callable[[Path, Mapping[str, Tensor]], None]

_STORAGES = {
    DType.BF16: "BFloat16",
    DType.F16: "Half",
    DType.F32: "Float",
    DType.F64: "Double",
    DType.I8: "Char",
    DType.I16: "Short",
    DType.I32: "Int",
    DType.I64: "Long",
    DType.U8: "Byte",
    DType.BOOL: "Bool",
}


def writer_for(path: Path) -> Writer:
    writers: dict[str, Writer] = {
        ".safetensors": write_safetensors,
        ".pth": _write_pth,
        ".pt": _write_pth,
        ".npz": _write_npz,
    }
    if path.suffix.lower() not in writers:
        raise UsageError(f"{path}: the output must end in one of {', '.join(writers)}")
    return writers[path.suffix.lower()]


def _member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """A new member with a fixed date, so that the same weights give the same bytes."""
    return archive.open(zipfile.ZipInfo(name), "w", force_zip64=True)


def _write_npz(path: Path, tensors: Mapping[str, Tensor]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, stored in tensors.items():
            # NumPy has no bfloat16, and holds it as float32.
            tensor = Tensor(DType.of(stored.dtype.numpy), stored.shape, stored.load)
            descr = tensor.dtype.numpy.newbyteorder("<").str
            with _member(archive, f"{name}.npy") as member:
                header = {"descr": descr, "fortran_order": False, "shape": tensor.shape}
                np.lib.format.write_array_header_1_0(member, header)
                member.writelines(tensor.chunks())


def _write_pth(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """The zip file of `torch.save`: a pickled dict, and the bytes of each tensor beside it."""
    items = (
        _text(name) + _pickled_tensor(name, tensor, str(index)) + pickle.SETITEM
        for index, (name, tensor) in enumerate(tensors.items())
    )
    index = b"".join([pickle.PROTO, b"\2", pickle.EMPTY_DICT, *items, pickle.STOP])
    members: Iterable[tuple[str, Iterable[bytes | memoryview]]] = chain(
        [("data.pkl", [index]), ("byteorder", [b"little"]), ("version", [b"3\n"])],
        ((f"data/{key}", tensor.chunks()) for key, tensor in enumerate(tensors.values())),
    )
    with zipfile.ZipFile(path, "w") as archive:
        for name, chunks in members:
            with _member(archive, f"archive/{name}") as member:
                member.writelines(chunks)


def _pickled_tensor(name: str, tensor: Tensor, key: str) -> bytes:
    """Spelled in opcodes, since `pickle` only names functions that it can import."""
    if tensor.dtype not in _STORAGES:
        raise UnsupportedError(f"{name} is {tensor.dtype}, which .pth lacks; write .safetensors")
    kind = _global("torch", f"{_STORAGES[tensor.dtype]}Storage")
    storage = _tuple([_text("storage"), kind, _text(key), _text("cpu"), _number(tensor.size)])
    strides = (math.prod(tensor.shape[axis + 1 :]) for axis in range(len(tensor.shape)))
    arguments = [
        storage + pickle.BINPERSID,
        _number(0),
        _tuple(map(_number, tensor.shape)),
        _tuple(map(_number, strides)),
        pickle.NEWFALSE,
        _global("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE,
    ]
    return _global("torch._utils", "_rebuild_tensor_v2") + _tuple(arguments) + pickle.REDUCE


def _text(text: str) -> bytes:
    data = text.encode(errors="surrogatepass")
    return pickle.BINUNICODE + len(data).to_bytes(4, "little") + data


def _number(number: int) -> bytes:
    return pickle.LONG1 + b"\x08" + number.to_bytes(8, "little")


def _tuple(items: Iterable[bytes]) -> bytes:
    return b"".join([pickle.MARK, *items, pickle.TUPLE])


def _global(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()
