"""Printing text that holds a model's names, which may be anything."""

from __future__ import annotations

import os
import sys
from typing import TextIO

from irgraph.errors import printable


def show(text: object, file: TextIO | None = None) -> None:
    """Print, with nothing that a terminal would act on. A reader may stop early, as head does."""
    file = file or sys.stdout
    try:
        print(printable(text), file=file, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())
