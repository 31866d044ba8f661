"""Writing files so that they appear whole or not at all, and never in the place of a source."""

from __future__ import annotations

import os
import shutil
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from irgraph.errors import OutputError

# Only the writer knows the names of its files, and only its caller knows the source.
_protected: ContextVar[tuple[Path, ...]] = ContextVar("protected", default=())
_THREADS = threading.Lock()
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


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
        folder.mkdir(parents=True, exist_ok=True)
        with _turn_at(folder):
            (workspace / "new").mkdir(parents=True)
        yield workspace / "new"
        with _turn_at(folder):
            _move_in(workspace.name, folder)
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


@contextmanager
def _turn_at(folder: Path) -> Iterator[None]:
    """One writer at a time. The lock is on the parent, since the folder may be swapped."""
    with _THREADS, ExitStack() as stack:
        with suppress(ImportError, OSError):  # Windows has no such lock, nor has every file system.
            import fcntl

            descriptor = os.open(folder.resolve().parent, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _move_in(workspace: str, folder: Path) -> None:
    names = sorted(os.listdir(folder / workspace / "new"))
    for name in names:
        _require_replaceable(folder / name)
    if len(names) == 1:
        (folder / workspace / "new" / names[0]).replace(folder / names[0])
        return
    with _standing_in(folder.resolve(), workspace, names) as place:
        new, old = place / workspace / "new", place / workspace / "old"
        old.mkdir()
        # All old files leave first, so that even a kill leaves none beside a new one.
        moves = [(place / name, old / name) for name in names if (place / name).exists()]
        moves += [(new / name, place / name) for name in names]
        try:
            for source, target in moves:
                source.replace(target)
        except BaseException:
            for source, target in reversed(moves):
                if target.exists() and not source.exists():
                    target.replace(source)
            raise


@contextmanager
def _standing_in(folder: Path, workspace: str, names: list[str]) -> Iterator[Path]:
    """Where the folder is while a finished twin takes its place, so that no file is ever missing.

    That needs Linux, and a folder that holds nothing else. Otherwise it stays where it is.
    """
    twin, is_swapped = folder.parent / workspace, False
    try:
        if set(os.listdir(folder)) <= {workspace, *names}:
            with suppress(OSError):
                twin.mkdir()
                for name in names:
                    os.link(folder / workspace / "new" / name, twin / name)
                is_swapped = _swap(twin, folder)
        yield twin if is_swapped else folder
    finally:
        if not is_swapped or _swap(twin, folder):
            with suppress(OSError):
                for name in names:
                    (twin / name).unlink(missing_ok=True)
                twin.rmdir()


def _swap(first: Path, second: Path) -> bool:
    if sys.platform != "linux":
        return False
    import ctypes

    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    paths = _AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second)
    return rename is not None and rename(*paths, _RENAME_EXCHANGE) == 0
