"""Showing that slow work is under way."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from irgraph.activity import WATCHER

_PATIENCE_SECONDS = 1.0


@contextmanager
def progress(steps: int) -> Iterator[Callable[[str], None]]:
    """A function to call with the name of each step as it starts.

    A bar appears on a terminal once the work has taken a second; quick work never imports rich.
    """
    started: list[str] = []
    finished = threading.Event()
    share = 0.0

    def start(name: str) -> None:
        nonlocal share
        started.append(name)
        share = 0

    def advance(name: str, done: float) -> None:
        nonlocal share
        started[-1:], share = [name], done

    def show() -> None:
        if finished.wait(_PATIENCE_SECONDS):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=steps)
            while not finished.wait(0.1):
                completed = len(started) - 1 + share
                bar.update(task, description="".join(started[-1:]), completed=completed)

    display = threading.Thread(target=show, daemon=True)
    if sys.stderr.isatty():
        display.start()
    token = WATCHER.set(advance)
    try:
        yield start
    finally:
        WATCHER.reset(token)
        finished.set()
        if display.is_alive():
            display.join()
