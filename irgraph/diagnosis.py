"""Naming a file that no frontend recognises for what it is."""

from __future__ import annotations

import zipfile
from pathlib import Path

_ACCEPTED = "a Keras, TensorFlow or MatConvNet model, or an .ir file"

_SIGNATURES = {
    b"version https://git-lfs": "is a Git LFS pointer, not the model; fetch it with `git lfs pull`",
    b"/annex/objects/": "is a git-annex pointer, not the model; fetch it with `git annex get`",
    b"<!doctype html": "is an HTML page, not the model; download the raw file instead",
    b"<html": "is an HTML page, not the model; download the raw file instead",
    b"\x1f\x8b": "is a gzip archive; unpack it and give the model inside",
    b"\x93numpy": f"is a NumPy array; give {_ACCEPTED}",
}


def explain_unrecognised(model: object) -> str:
    """The path, what is there, and what to do."""
    if not isinstance(model, Path):
        return (
            f"cannot compile a {type(model).__name__}; "
            "give a path, a Keras model, a GraphDef, a tf.function or a Graph"
        )
    try:
        return f"{model} {_describe(model)}"
    except FileNotFoundError:
        return f"{model} does not exist"
    except OSError as error:
        return f"{model} cannot be read: {error.strerror}"


def _describe(path: Path) -> str:
    if path.is_dir():
        return (
            "is a folder with no SavedModel, checkpoint or Keras model; give the model's own path"
        )
    with path.open("rb") as file:
        head = file.read(512)
    if not head:
        return "is empty; copy or download it again"
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for signature, explanation in _SIGNATURES.items():
        if text.startswith(signature):
            return explanation
    if kind := _foreign_format(path, head):
        return f"is {kind}, which irgraph does not read; give {_ACCEPTED}"
    if head.startswith(b"PK"):
        if zipfile.is_zipfile(path):
            return "is a zip archive that is not a .keras file; unpack it and give the model inside"
        return "is a truncated zip archive; copy or download it again"
    return f"is not {_ACCEPTED}, or its start is damaged"


def _foreign_format(path: Path, head: bytes) -> str | None:
    if head[4:8] == b"TFL3":
        return "a TensorFlow Lite model"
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
