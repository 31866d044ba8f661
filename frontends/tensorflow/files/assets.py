"""The text files from which a model fills its tables."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from irgraph.errors import ModelError, UnsupportedError
from irgraph.formats.unknown_files import open_part
from irgraph.frontends.tensorflow.model.nodes import Function, TensorName
from irgraph.frontends.tensorflow.model.records import TFModel
from irgraph.ir.types import Array, DType

_LINE_NUMBER, _WHOLE_LINE = -1, -2


def asset_names(meta_graph: Any, graph: Function) -> dict[str, str]:
    """By node, the file whose path is fed to it, or is assigned to it if it is a variable."""
    names = {
        TensorName.parse(asset.tensor_info.name).node: asset.filename
        for asset in meta_graph.asset_file_def
    }
    for node, name in list(names.items()):
        for reader in graph.readers.get(node, ()):
            if reader.op in ("Assign", "AssignVariableOp"):
                names[reader.inputs[0].node] = name
    return names


def read_columns(
    model: TFModel, filename: str, options: Mapping[str, Any], dtypes: tuple[DType, DType]
) -> tuple[Array, Array]:
    """The keys and the values, as the attributes of InitializeTableFromTextFile choose them."""
    path = _find(model, filename)
    file = open_part(path)
    try:
        text = str(file.view(0, file.size), "utf-8")
    except UnicodeDecodeError:
        raise UnsupportedError(f"{path} is not UTF-8; save it in that encoding") from None
    lines = text.replace("\r", "").removesuffix("\n").split("\n") if text else []
    wanted = options.get("vocab_size", -1)
    if len(lines) < wanted:
        raise ModelError(f"{path} has {len(lines)} lines, but the table needs {wanted}")
    lines = lines if wanted < 0 else lines[:wanted]

    def column(index: int, dtype: DType) -> Array:
        if index == _LINE_NUMBER:
            return np.arange(len(lines)) + int(options.get("offset", 0))
        delimiter = "\n" if index == _WHOLE_LINE else options.get("delimiter", "\t")
        try:
            fields = [line.split(delimiter)[max(index, 0)] for line in lines]
            return np.array(fields, object).astype(dtype.numpy)
        except (IndexError, ValueError, OverflowError):
            raise ModelError(f"{path} has a line without its entry of type {dtype}") from None

    return column(options["key_index"], dtypes[0]), column(options["value_index"], dtypes[1])


def _find(model: TFModel, filename: str) -> Path:
    """Only the model's own folder is searched, wherever the file lay when the model was written."""
    name = PureWindowsPath(filename).name
    if model.path is None:
        raise UnsupportedError(f"its table is read from {name}; save the model, and give the path")
    folder = model.path if model.path.is_dir() else model.path.parent
    # Download caches link every file into one store, so the graph may be a link as well.
    graph = folder / "saved_model.pb" if model.path.is_dir() else model.path
    homes = folder.resolve(), graph.resolve().parent
    for path in (folder / "assets" / name, folder / name):
        if path.is_file():
            if not any(map(path.resolve().is_relative_to, homes)):
                raise ModelError(f"{path} is a link that leads out of the model; copy the file in")
            return path
    raise ModelError(
        f"a table is read from {name}, which is missing; put it in {folder / 'assets'}"
    )
