"""What installed packages offer to irgraph."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import cache


@cache
def entry_points(group: str) -> dict[str, str]:
    """Each "module:attribute" of the group, by its name."""
    if not _any_declared():
        return {}
    from importlib import metadata

    return {entry.name: entry.value for entry in metadata.entry_points(group=group)}


def _any_declared() -> bool:
    """Usually none is, and `importlib.metadata` takes a tenth of a small compilation to say so."""
    for folder in sys.path:
        if os.path.isfile(folder):
            return True  # An archive, which only the library reads.
        with suppress(OSError):
            for name in os.listdir(folder or "."):
                if name.lower().endswith("-info") and _declares(os.path.join(folder, name)):
                    return True
    return False


def _declares(distribution: str) -> bool:
    try:
        with open(os.path.join(distribution, "entry_points.txt"), "rb", buffering=0) as file:
            return b"[irgraph." in file.read()
    except OSError:
        return False
