"""Long loops say how far they are, for whoever shows a progress bar."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

_T = TypeVar("_T")

WATCHER: ContextVar[Callable[[str, float], None] | None] = ContextVar("watcher", default=None)
"""Is told what is being done, and the share of it that is finished."""


def announce(what: str, share: float = 0.0) -> None:
    if watcher := WATCHER.get():
        watcher(what, share)


def tracked(what: str, items: Iterable[_T], total: int) -> Iterator[_T]:
    for done, item in enumerate(items):
        announce(f"{what}: {done + 1} of {total}", done / total)
        yield item
