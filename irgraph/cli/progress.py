"""Showing that slow work is under way."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PATIENCE_SECONDS = 1.0


@contextmanager
def progress(steps: int) -> Iterator[Callable[[str], None]]:
    """A function to call with the name of each step as it starts.

    A bar appears on a terminal once the work has taken a second; quick work never imports rich.
    """
    started: list[str] = []
    finished = threading.Event()

    def show() -> None:
        if finished.wait(_PATIENCE_SECONDS):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=steps)
            while not finished.wait(0.1):
                bar.update(task, description="".join(started[-1:]), completed=len(started) - 1)

    display = threading.Thread(target=show, daemon=True)
    if sys.stderr.isatty():
        display.start()
    try:
        yield started.append
    finally:
        finished.set()
        if display.is_alive():
            display.join()
