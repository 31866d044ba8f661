"""Colour for IR text and diffs on a terminal."""

from __future__ import annotations

import os
import re
from typing import TextIO

_STRING = r'"(?:[^"\\]|\\.)*"'
_TOKENS = re.compile(
    rf"(?P<heading>^===.*)|(?P<added>^\+.*)|(?P<removed>^-.*)|(?P<hunk>^@@.*)"
    rf"|(?P<value>%(?:{_STRING}|[\w./-]+(?::\d+)?)(?:~\d+)?)|(?P<string>{_STRING})"
    r"|(?P<type>\b(?:[fiu]\d+|bool)\[[^\]]*\])|(?P<op>(?<= = )\w+(?=\())"
    r"|(?P<origin>(?<=\)) from .*)",
    re.MULTILINE,
)
_STYLES = {
    "heading": "1",
    "added": "32",
    "removed": "31",
    "hunk": "2",
    "value": "36",
    "string": "32",
    "type": "33",
    "op": "1",
    "origin": "2",
}


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def coloured(text: str) -> str:
    return _TOKENS.sub(lambda m: f"\x1b[{_STYLES[str(m.lastgroup)]}m{m[0]}\x1b[0m", text)
