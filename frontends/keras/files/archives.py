"""The members of a `.keras` archive, zipped or not."""

from __future__ import annotations

import os
import shutil
import struct
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Protocol

from irgraph.errors import ModelError
from irgraph.formats.unknown_files import open_part
from irgraph.formats.untrusted import Budget, crc32_of, reporting_damage
from irgraph.frontends.keras.files import CONFIG_NAME
from irgraph.frontends.keras.files.byte_ranges import Region

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)
_CHUNK_BYTES = 1 << 22
_LOCAL_HEADER = struct.Struct("<4s22xHH")


class Archive(Protocol):
    def names(self) -> list[str]:
        """The relative names of the members."""

    def find(self, name: str) -> Region | None:
        """The member with this relative name."""


def _require_inside(name: str) -> None:
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts or "\0" in name:
        raise ModelError(f"the path {name!r} leads out of the model, so irgraph does not follow it")


class Folder:
    def __init__(self, index: Path) -> None:
        """`index` is the member that names the others: the config, or the map of the shards."""
        self._path = index.parent
        # Download caches link every member into one store, so the index may be a link as well.
        self._homes = index.parent.resolve(), index.resolve().parent

    def names(self) -> list[str]:
        return [path.relative_to(self._path).as_posix() for path in self._path.rglob("*")]

    def find(self, name: str) -> Region | None:
        _require_inside(name)
        path = self._path / name
        if not os.path.exists(path) or path.is_dir():
            return None
        if not any(map(path.resolve().is_relative_to, self._homes)):
            raise ModelError(f"{name} is a link that leads out of the model; copy the file in")
        file = open_part(path)
        return Region(file, 0, file.size)


class Zip:
    def __init__(self, archive: zipfile.ZipFile, whole: Region) -> None:
        self._archive = archive
        self._whole = whole
        self._budget = Budget(whole.size)
        for name in archive.namelist():
            _require_inside(name)
        self._members = {info.filename.replace("\\", "/"): info for info in archive.infolist()}
        # Zipping the unpacked folder again puts everything one level down.
        configs = [path for path in map(PurePosixPath, self._members) if path.name == CONFIG_NAME]
        self._root = min(configs, key=lambda path: len(path.parts), default=PurePosixPath()).parent

    def names(self) -> list[str]:
        return [name.removeprefix(f"{self._root}/") for name in self._members]

    def find(self, name: str) -> Region | None:
        _require_inside(name)
        info = self._members.get(str(self._root / name))
        if info is None:
            return None
        if info.flag_bits & 1:
            raise ModelError("the archive is encrypted; unpack it and give the folder")
        with _reporting_damage():
            stored = info.compress_type == zipfile.ZIP_STORED
            return self._in_place(info) if stored else self._unpacked(info)

    def _in_place(self, info: zipfile.ZipInfo) -> Region:
        file = self._whole.file
        mark, *lengths = _LOCAL_HEADER.unpack(file.view(info.header_offset, _LOCAL_HEADER.size))
        start = info.header_offset + _LOCAL_HEADER.size + sum(lengths)
        if mark != b"PK\x03\x04" or crc32_of(file, start, info.file_size) != info.CRC:
            raise zipfile.BadZipFile(f"the checksum of {info.filename} is wrong")
        return Region(file, start, info.file_size)

    def _unpacked(self, info: zipfile.ZipInfo) -> Region:
        """Into a temporary file, so that the weights are mapped like any others."""
        if info.compress_type != zipfile.ZIP_DEFLATED:
            # zipfile puts no bound on what one read of the other methods unpacks.
            raise ModelError("the archive uses a rare compression; unpack it and give the folder")
        self._budget.spend(info.file_size)
        descriptor, path = tempfile.mkstemp(prefix="irgraph-")
        region = None
        try:
            with os.fdopen(descriptor, "wb") as target, self._archive.open(info) as source:
                shutil.copyfileobj(source, target, _CHUNK_BYTES)
            region = Region.whole(Path(path))
            return region
        finally:
            if region is not None and os.name == "nt":
                # Windows deletes no file that is open.
                weakref.finalize(region.file, _remove_quietly, path)
            else:
                os.unlink(path)


def _remove_quietly(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        with reporting_damage("the archive", *_ZIP_ERRORS):
            yield
    except OSError as error:
        raise ModelError(f"the archive cannot be unpacked: {error}") from error


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    if path.is_dir():
        yield Folder(path / CONFIG_NAME)
        return
    with _reporting_damage():
        archive = zipfile.ZipFile(path)
    with archive:
        yield Zip(archive, Region.whole(path))
