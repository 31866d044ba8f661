"""Printing text that holds a model's names, which may be anything."""

from __future__ import annotations

import os
import re
import sys
from typing import TextIO

# Control characters but the line end and the tab, and those that reverse the direction of text.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def show(text: object, file: TextIO | None = None) -> None:
    """Print, with nothing that a terminal would act on. A reader may stop early, as head does."""
    file = file or sys.stdout
    try:
        print(_ACTIVE.sub(lambda found: ascii(found[0])[1:-1], str(text)), file=file, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())
