"""Labels and input normalisation: a second flatbuffer, and files zipped onto the model's end."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from irgraph.formats.text import decode_text
from irgraph.formats.untrusted import damaged
from irgraph.frontends.tflite.files.tables import Table

_LABEL_FILES = (2, 3)  # For the cells of an axis, and for the values of a tensor.
_NORMALIZATION = 1
_MAX_LABEL_BYTES = 1 << 24


def read_metadata(path: Path, data: memoryview) -> dict[str, Any]:
    """Those of the first input that is normalised, and of the first output that has labels."""
    metadata: dict[str, Any] = {}
    for subgraph in Table.root(data).tables(3)[:1]:
        for unit in (unit for tensor in subgraph.tables(2) for unit in tensor.tables(4)):
            if unit.number(0, "b") == _NORMALIZATION and (options := unit.table(1)):
                metadata.setdefault("input_mean", options.array(0, "<f4").tolist())
                metadata.setdefault("input_std", options.array(1, "<f4").tolist())
        files = (file for tensor in subgraph.tables(3) for file in tensor.tables(6))
        name = next((file.text(0) for file in files if file.number(2, "b") in _LABEL_FILES), None)
        if name and (labels := _labels(path, name)):
            metadata["classes"] = labels
    return metadata


def _labels(path: Path, name: str) -> list[str]:
    """None are left if a tool has rewritten the model without the files on its end."""
    import zipfile
    import zlib

    if not zipfile.is_zipfile(path):
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            if name not in archive.namelist():
                return []
            if archive.getinfo(name).compress_type > zipfile.ZIP_DEFLATED:
                raise ValueError("its labels are compressed in an unknown way")
            with archive.open(name) as file:
                text = file.read(_MAX_LABEL_BYTES + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise damaged(error) from error
    if len(text) > _MAX_LABEL_BYTES:
        raise ValueError(f"its labels take more than the limit of {_MAX_LABEL_BYTES} bytes")
    return decode_text(text, "replace").splitlines()
