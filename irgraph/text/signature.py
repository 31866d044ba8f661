"""Telling IR text from other files. Every model is asked, so this imports no parser."""

from __future__ import annotations

import re
from pathlib import Path

from irgraph.formats.text import decode_text
from irgraph.formats.untrusted import read_head

MAGIC = "irgraph-ir"
BLANK = re.compile(r"(?:[\s\ufeff]+|#[^\n]*)*+")
_START = re.compile(rf"{BLANK.pattern}(?:{MAGIC}\b|graph\b[^(\n]*\(\s*%)")
_HEAD_BYTES = 1 << 16


def is_ir_file(path: Path) -> bool:
    return _START.match(head_of(path)) is not None


def head_of(path: Path) -> str:
    return decode_text(read_head(path, _HEAD_BYTES), "replace")
