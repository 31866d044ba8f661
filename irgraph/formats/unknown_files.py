"""Naming a wrong file for what it is."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from irgraph.errors import ModelError
from irgraph.formats.text import decode_text
from irgraph.ir.tensors import MappedFile

_ACCEPTED = "a Keras, TensorFlow, TFLite or MatConvNet model, or an .ir file"
_HEAD_BYTES = 512

# What a download leaves in the place of a large file.
_STAND_INS = {
    "version https://git-lfs": "is a Git LFS pointer, not the model; fetch it with `git lfs pull`",
    "/annex/objects/": "is a git-annex pointer, not the model; fetch it with `git annex get`",
    "<!doctype html": "is an HTML page, not the model; download the raw file instead",
    "<html": "is an HTML page, not the model; download the raw file instead",
    "<?xml": "is an XML page, not the model; download the raw file instead",
}
_ARCHIVES = {b"\x1f\x8b": "a gzip", b"\xfd7zXZ": "an xz", b"BZh": "a bzip2", b"7z\xbc\xaf": "a 7z"}


def explain_unrecognised(model: object) -> str:
    """The path, what is there, and what to do."""
    if not isinstance(model, Path):
        return (
            f"cannot compile a {type(model).__name__}; "
            "give a path, a Keras model, a GraphDef, a tf.function or a Graph"
        )
    return f"{model} {_defect(model) or _describe(model)}"


def explain_wrong_weights(path: Path, wanted: str) -> str:
    """Likewise for weights. `wanted` says what they should be, and what to do."""
    return f"{path} {_defect(path) or f'is not {wanted}'}"


def open_part(path: Path) -> MappedFile:
    """One of the several files of a model, unless something else stands in its place."""
    if not os.path.isfile(path):
        raise ModelError(explain_wrong_weights(path, "a file"))
    file = MappedFile(path)
    if explanation := _stand_in(bytes(file.view(0, min(file.size, _HEAD_BYTES)))):
        raise ModelError(f"{path} {explanation}")
    return file


def _defect(path: Path) -> str | None:
    """What makes a path useless, whatever was expected there."""
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            os.scandir(path).close()  # Raises if the folder may not be read.
            return None
        if not stat.S_ISREG(mode):  # Opening a pipe would wait for a writer.
            return "is a pipe or a device, which cannot be mapped; save the model as a file first"
        head = _head(path)
    except FileNotFoundError:
        if path.is_symlink():
            return f"is a link to {path.readlink()}, which does not exist"
        return "does not exist; check the path"
    except (OSError, ValueError) as error:
        return f"cannot be read: {getattr(error, 'strerror', error)}"
    if not head:
        return "is empty; copy or download it again"
    if kind := _archive_format(head):
        return f"is {kind} archive; unpack it and give the model inside"
    return _stand_in(head)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _stand_in(head: bytes) -> str | None:
    text = decode_text(head, "replace").lstrip().lower()
    return next((cause for start, cause in _STAND_INS.items() if text.startswith(start)), None)


def _archive_format(head: bytes) -> str | None:
    if head[257:262] == b"ustar":
        return "a tar"
    return next((kind for start, kind in _ARCHIVES.items() if head.startswith(start)), None)


def _describe(path: Path) -> str:
    import zipfile

    if path.is_dir():
        return (
            "is a folder with no SavedModel, checkpoint or Keras model; give the model's own path"
        )
    head = _head(path)
    if kind := _foreign_format(path, head):
        return f"is {kind}, which irgraph does not read; give {_ACCEPTED}"
    if head.startswith(b"PK"):
        if zipfile.is_zipfile(path):
            return "is a zip archive that is not a .keras file; unpack it and give the model inside"
        return "is a truncated zip archive; copy or download it again"
    return f"is not {_ACCEPTED}, or its start is damaged"


def _foreign_format(path: Path, head: bytes) -> str | None:
    if head.startswith(b"\x93NUMPY"):
        return "a NumPy array"
    if head.startswith(b"PK") and b"data.pkl" in head:
        return "a PyTorch file"
    if head[0] == 0x80 and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05"):
        return "a pickle, such as a PyTorch file"
    if head[8:10] == b'{"' and int.from_bytes(head[:8], "little") < path.stat().st_size:
        return "a safetensors file"
    # Field 1 is the small ir_version; then comes the producer, the version or the graph.
    if len(head) > 2 and head[0] == 0x08 and head[1] < 32 and head[2] in b"\x12\x1a\x22\x28\x3a":
        return "an ONNX model"
    return None
