"""Telling KerasHub's files from Keras's others. Every archive is asked, so this imports little."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from irgraph.errors import ModelError
from irgraph.frontends.keras.files import CONFIG_NAME, HUB_PACKAGES, file_kind, is_hub_module
from irgraph.frontends.keras.files.archives import open_archive
from irgraph.frontends.keras.files.byte_ranges import Region


def holds_hub_model(path: Path) -> bool:
    try:
        with config_in(path) as region:
            data = bytes(region.view()) if region else b""
            # Most files are not KerasHub's, and need not be parsed to tell.
            named = any(package.encode() in data.replace(b"\0", b"") for package in HUB_PACKAGES)
            return bool(region and named and is_hub_module(region.json(CONFIG_NAME).get("module")))
    except ModelError:
        return False  # The Keras frontend says what is wrong with it.


@contextmanager
def config_in(path: Path) -> Iterator[Region | None]:
    if file_kind(path) == "json":
        yield Region.whole(path)
    else:
        with open_archive(path) as archive:
            yield archive.find(CONFIG_NAME)
