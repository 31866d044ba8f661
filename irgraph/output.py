"""Writing files so that they appear whole or not at all, and never in the place of a source."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from irgraph.errors import OutputError

# Only the writer knows the names of its files, and only its caller knows the source.
_protected: ContextVar[tuple[Path, ...]] = ContextVar("protected", default=())


@contextmanager
def protecting(sources: Iterable[Path]) -> Iterator[None]:
    """Meanwhile, refuse to replace these files, and the files within these folders."""
    token = _protected.set((*_protected.get(), *sources))
    try:
        yield
    finally:
        _protected.reset(token)


@contextmanager
def staged_files(folder: Path) -> Iterator[Path]:
    """An empty folder to write in. On success its files move into `folder`, all or none.

    Other files in `folder` are left alone, and after a failure so are those of the same names.
    """
    if os.path.lexists(folder) and not os.path.isdir(folder):
        _refuse_sources(folder)
        raise OutputError(f"cannot write to {folder}: it is not a folder; choose another output")
    missing = [path for path in (folder, *folder.parents) if not os.path.exists(path)]
    workspace = folder / f".irgraph-{os.urandom(16).hex()}"
    try:
        (workspace / "new").mkdir(parents=True)
        yield workspace / "new"
        _move_in(workspace, folder)
    except OSError as error:
        raise OutputError(f"cannot write to {folder}: {error.strerror or error}") from error
    finally:
        shutil.rmtree(workspace, ignore_errors=True)
        for created in missing:
            with suppress(OSError):  # Not empty, because the files arrived.
                created.rmdir()


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Where to write `path`. Files written beside it, such as its weights, move in with it."""
    _require_replaceable(path)
    with staged_files(path.parent) as staging:
        yield staging / path.name


def _refuse_sources(path: Path) -> None:
    if not os.path.isfile(path):
        return
    for source in filter(os.path.exists, _protected.get()):
        if source.samefile(path):
            raise OutputError(f"{path} is the source model, or a part of it; choose another output")
        if any(map(source.samefile, path.resolve().parents)):
            raise OutputError(
                f"{path} lies in the source's folder, where nothing is overwritten; "
                "choose another output"
            )


def _require_replaceable(path: Path) -> None:
    """Moving a file in would destroy a link, a pipe or a device, such as /dev/stdout."""
    _refuse_sources(path)
    if os.path.lexists(path) and not stat.S_ISREG(mode := path.lstat().st_mode):
        kinds = {stat.S_IFDIR: "a folder", stat.S_IFLNK: "a link"}
        kind = kinds.get(stat.S_IFMT(mode), "a pipe or a device")
        raise OutputError(f"cannot write {path}: it is {kind}; give the name of a plain file")


def _move_in(workspace: Path, folder: Path) -> None:
    new, old = workspace / "new", workspace / "old"
    names = sorted(path.name for path in new.iterdir())
    for name in names:
        _require_replaceable(folder / name)
    old.mkdir()
    try:
        for name in names:
            if len(names) > 1 and (folder / name).exists():
                (folder / name).replace(old / name)
            (new / name).replace(folder / name)
    except BaseException:
        for name in names if len(names) > 1 else ():
            if (old / name).exists():
                (old / name).replace(folder / name)
            elif not (new / name).exists():
                (folder / name).unlink()
        raise
