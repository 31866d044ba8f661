"""The files that Keras writes. This module only tells them apart, and imports little."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Literal, TypeAlias

from irgraph.formats.text import decode_text
from irgraph.formats.untrusted import read_head

FileKind: TypeAlias = Literal["hdf5", "zip", "folder", "json"]

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
CONFIG_NAME = "config.json"
HUB_PACKAGES = ("keras_hub", "keras_nlp")
"""KerasHub's name, and the one that older files know it by."""

_HEAD_BYTES = 1 << 16
_JSON_MARKS = re.compile(r'"(class_name|keras_version|weight_map|input_layers)\\?"\s*:')
_MEMBER_NAMES = re.compile(rb"(metadata|config)\.json|model\.weights\.")


def file_kind(path: Path) -> FileKind | None:
    """The container of a Keras model or of its weights, judged by content."""
    if os.path.isdir(path):
        return "folder" if file_kind(path / CONFIG_NAME) == "json" else None
    head = read_head(path, _HEAD_BYTES)
    if head.startswith(HDF5_SIGNATURE):
        return "hdf5"
    if head.startswith(b"PK\x03\x04"):
        return "zip" if _is_keras_zip(path, head) else None
    text = decode_text(head, "replace").lstrip()
    return "json" if text.startswith(("{", '"{')) and _JSON_MARKS.search(text) else None


def is_hub_module(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in HUB_PACKAGES


def _is_keras_zip(path: Path, head: bytes) -> bool:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.rpartition("/")[2] == CONFIG_NAME for name in archive.namelist())
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        # The first member of a damaged archive still tells what it was.
        return _MEMBER_NAMES.search(head[:256]) is not None
