"""Which files belong to the model that a path names."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path
from typing import NamedTuple

from irgraph.errors import ModelError
from irgraph.formats.text import decode_text
from irgraph.formats.unknown_files import explain_wrong_weights
from irgraph.formats.untrusted import read_head
from irgraph.frontends.tensorflow.files.parsing import kind_of

_MEMBER = re.compile(r"(.+)\.(?:meta|index|data-\d{5}-of-\d{5})")
_SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_SAVED_MODEL_PARTS = ("variables", "assets", "fingerprint.pb", "keras_metadata.pb")


class Files(NamedTuple):
    """The file with the graph, and the prefix of the checkpoint with the variables."""

    graph: Path | None
    checkpoint: Path | None


def find_files(path: Path) -> Files | None:
    """None if the path names nothing of TensorFlow's."""
    # A SavedModel's name says what it is, even when its start is damaged.
    for graph in (path, *(path / name for name in _SAVED_MODEL_NAMES)):
        if os.path.isfile(graph) and (graph != path or kind_of(path) == "SavedModel"):
            variables = graph.parent / "variables" / "variables"
            has_variables = any(variables.parent.glob("variables.*"))
            return Files(graph, variables if has_variables else None)
    if kind := kind_of(path):
        beside = kind == "MetaGraphDef" and any(path.parent.glob(f"{glob.escape(path.stem)}.[id]*"))
        return Files(path, path.with_suffix("") if beside else None)
    prefix = _find_prefix(path)
    if prefix is None or path == (meta := member(prefix, "meta")):
        return None
    return Files(meta if os.path.isfile(meta) else None, prefix)


def weights_prefix(path: Path) -> Path:
    """The checkpoint that a path names, by itself or as part of a model."""
    files = find_files(path)
    if files is None or files.checkpoint is None:
        wanted = "a checkpoint; give its prefix, its folder or its .index"
        raise ModelError(explain_wrong_weights(path, wanted))
    return files.checkpoint


def files_of(path: Path) -> list[Path]:
    """The files and folders that make up the model or the checkpoint that a path names."""
    graph, prefix = find_files(path) or Files(None, None)
    found = [graph] if graph else []
    if graph and graph.name in _SAVED_MODEL_NAMES:
        found += [graph.with_name(name) for name in _SAVED_MODEL_PARTS]
    if prefix:
        beside = prefix.parent.glob(f"{glob.escape(prefix.name)}.*")
        found += [prefix.with_name("checkpoint"), *(p for p in beside if _MEMBER.fullmatch(p.name))]
    return found


def member(prefix: Path, suffix: str) -> Path:
    """One of the files of the checkpoint `prefix`."""
    return prefix.parent / f"{prefix.name}.{suffix}"


def _find_prefix(path: Path) -> Path | None:
    """The checkpoint that is named by its prefix, its folder or any of its files."""
    if os.path.isdir(path):
        return _prefix_in(path)
    if not os.path.exists(path):
        return path if _has_members(path) else None
    if path.name == "checkpoint":
        return _prefix_in(path.parent)
    named = _MEMBER.fullmatch(path.name)
    return path.with_name(named[1]) if named and _has_members(path.with_name(named[1])) else None


def _has_members(prefix: Path) -> bool:
    return any(os.path.isfile(member(prefix, suffix)) for suffix in ("index", "meta"))


def _prefix_in(folder: Path) -> Path | None:
    names = sorted({path.stem for path in folder.glob("*.index")})
    names = names or sorted({path.stem for path in folder.glob("*.meta")})
    if len(names) <= 1:
        return folder / names[0] if names else None
    # The note is only used to choose among the folder's own checkpoints, never as a path.
    note = decode_text(read_head(folder / "checkpoint", 1 << 16), "replace")
    latest = re.search(r'(?m)^model_checkpoint_path: *"(?:.*[/\\])?(.*)"', note)
    if latest and latest[1] in names:
        return folder / latest[1]
    raise ModelError(
        f"{folder} holds several checkpoints: {', '.join(names)}; name one, as in "
        f"{folder / names[-1]}"
    )
