"""An `.ir` file, and the safetensors file beside it that holds its large constants."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from irgraph.errors import ModelError, ParseError
from irgraph.formats.text import decode_text
from irgraph.ir.graph import Graph
from irgraph.output import staged_files
from irgraph.text import syntax
from irgraph.text.parser import Parser
from irgraph.text.printer import Printer
from irgraph.text.sidecar import read_sidecar, write_sidecar
from irgraph.text.signature import head_of

SIDECAR_SUFFIX = ".safetensors"
_MAX_TEXT_BYTES = 1 << 28


def save_ir(graph: Graph, path: str | os.PathLike[str], *, types: bool = True) -> None:
    """Write the text form to `path`, and any large constants to `path` + ".safetensors".

    Without `types`, those that follow from the inputs are left out, which makes editing easier.
    """
    file = Path(path)
    save_printed(file.parent, {file.name: Printer(graph, types=types)}, file.name)


def save_printed(folder: Path, printers: Mapping[str, Printer], weights_stem: str) -> None:
    """Write a file for each printer. They share a `Numbering`, and so one sidecar."""
    sidecar = weights_stem + SIDECAR_SUFFIX
    tensors = {key: data for each in printers.values() for key, data in each.stored.items()}
    with staged_files(folder) as staging:
        checksum = write_sidecar(staging / sidecar, tensors) if tensors else ""
        for name, printer in printers.items():
            text = printer.text(sidecar if printer.stored else "", checksum)
            (staging / name).write_bytes(f"{text}\n".encode())


def named_sidecar(path: Path) -> str | None:
    """What the `weights` line says, if the file is IR and has one."""
    try:
        return Parser(head_of(path)).weights_file
    except ParseError:
        return None


def load_ir(path: Path, weights: Path | None = None) -> Graph:
    """Read a file. `weights` stands in for the sidecar that the file names."""
    parser = Parser(_read_text(path), str(path))
    if not parser.has_version:
        raise parser.scanner.expected(f"the version line '{syntax.MAGIC} {syntax.VERSION}'")
    sidecar = weights or _sidecar(path, parser)
    if sidecar is None:
        return parser.read(None)
    tensors, checksum = read_sidecar(sidecar)
    if weights is None and parser.checksum not in (None, checksum):
        message = f"{sidecar.name} was not saved with this text; to use it anyway, give --weights"
        raise parser.scanner.error(message, parser.weights_position)
    return parser.read(tensors)


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_TEXT_BYTES:
            raise ModelError(f"{path}: the text is larger than {_MAX_TEXT_BYTES >> 20} MB")
        return decode_text(path.read_bytes())
    except OSError as error:
        raise ModelError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        lines = error.object[: error.start].decode(error.encoding).split("\n")
        message = "the text is not UTF-8; save it in that encoding"
        raise ParseError(message, len(lines), len(lines[-1]) + 1, str(path)) from None


def _sidecar(path: Path, parser: Parser) -> Path | None:
    name = parser.weights_file
    if name is None:
        return None
    sidecar = path.parent / name
    if re.search(r"[/\\\0]", name) or sidecar.name != name or not name.endswith(SIDECAR_SUFFIX):
        problem = f"must be a {SIDECAR_SUFFIX} file in the same folder"
    elif not os.path.isfile(sidecar):
        problem = "are missing; put them beside this file"
    elif sidecar.resolve().parent not in (path.parent.resolve(), path.resolve().parent):
        problem = "are a link to another folder"
    else:
        return sidecar
    message = f"the weights {syntax.to_json(name)} {problem}, or give --weights"
    raise parser.scanner.error(message, parser.weights_position)
