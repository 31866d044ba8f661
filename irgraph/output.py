"""Writing files so that they appear whole or not at all."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from irgraph.errors import OutputError


@contextmanager
def staged_files(folder: Path) -> Iterator[Path]:
    """An empty folder to write in. On success its files move into `folder`, all or none.

    Other files in `folder` are left alone, and after a failure so are those of the same names.
    """
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    workspace = folder / f".irgraph-{uuid.uuid4().hex}"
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
    with staged_files(path.parent) as staging:
        yield staging / path.name


def refuse_overwriting(output: Path, sources: Iterable[object]) -> None:
    """Raise if `output` is one of the source files."""
    files = [source for source in sources if isinstance(source, Path) and source.is_file()]
    if output.exists() and any(map(output.samefile, files)):
        raise OutputError(f"{output} is the source model; choose another output")


def _move_in(workspace: Path, folder: Path) -> None:
    names = sorted(path.name for path in (workspace / "new").iterdir())
    for name in names:
        if (folder / name).is_dir():
            raise OutputError(f"cannot write {folder / name}: it is a folder")
    try:
        for name in names:
            if len(names) > 1 and os.path.lexists(folder / name):
                (folder / name).replace(workspace / f"old-{name}")
            (workspace / "new" / name).replace(folder / name)
    except BaseException:
        for name in names if len(names) > 1 else ():
            if os.path.lexists(workspace / f"old-{name}"):
                (workspace / f"old-{name}").replace(folder / name)
            elif not (workspace / "new" / name).exists():
                (folder / name).unlink()
        raise
