"""A position in IR text, and the smallest things that can be read there."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from irgraph.errors import ParseError
from irgraph.text import syntax
from irgraph.text.signature import BLANK

T = TypeVar("T")

MAX_DEPTH = 64
"""How deeply brackets, sizes, loop bodies and metadata may nest."""

WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NUMBER = re.compile(r"-?(?:inf\b|nan\b|[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)")
_UPCOMING = re.compile(r"[%@$]?\w{1,30}|\S")
_MAX_DIGITS = 400


class Scanner:
    """Blanks, line ends and comments are skipped after each thing that is read."""

    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.position = 0
        self._file = file
        self._depth = 0
        self._advance(0)

    @property
    def at_end(self) -> bool:
        return self.position == len(self.text)

    def error(self, message: str, position: int | None = None) -> ParseError:
        at = self.position if position is None else position
        line_start = self.text.rfind("\n", 0, at) + 1
        return ParseError(
            message, self.text.count("\n", 0, at) + 1, at - line_start + 1, self._file
        )

    def expected(self, what: str) -> ParseError:
        found = _UPCOMING.match(self.text, self.position)
        return self.error(f"expected {what}, found {repr(found[0]) if found else 'the end'}")

    def peek(self, *punctuation: str) -> bool:
        return self.text.startswith(punctuation, self.position)

    def accept(self, punctuation: str) -> bool:
        if found := self.peek(punctuation):
            self._advance(self.position + len(punctuation))
        return found

    def expect(self, punctuation: str) -> None:
        if not self.accept(punctuation):
            raise self.expected(repr(punctuation))

    def keyword(self, word: str) -> bool:
        """Read `word`, unless it is only the start of a longer name."""
        found = syntax.NAME.match(self.text, self.position)
        return found is not None and found[0] == word and self.accept(word)

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self._advance(found.end())
        return found

    def token(self, pattern: re.Pattern[str], what: str) -> str:
        if found := self.match(pattern):
            return found[0]
        raise self.expected(what)

    def name(self, what: str = "a name") -> str:
        """A string, bare or in quotes."""
        return str(self.json()) if self.peek('"') else self.token(syntax.NAME, what)

    def number(self) -> int | float:
        start, text = self.position, self.token(_NUMBER, "a number")
        if len(text) > _MAX_DIGITS:
            raise self.error("the number has too many digits", start)
        return int(text) if text.lstrip("-").isdigit() and text != "-0" else float(text)

    def json(self) -> Any:
        try:
            item, end = json.JSONDecoder().raw_decode(self.text, self.position)
        except json.JSONDecodeError as error:
            reason = error.msg.removesuffix(" at").removesuffix(" starting").lower()
            raise self.error(f"malformed string or JSON: {reason}", error.pos) from None
        except (ValueError, RecursionError):
            raise self.error("the JSON is too large or too deeply nested") from None
        if _nests_too_deeply(item):
            raise self.error("the JSON is too deeply nested")
        self._advance(end)
        return item

    def items(self, opening: str, closing: str, read: Callable[[], T]) -> list[T]:
        """A bracketed list, which may end in a comma."""
        found: list[T] = []
        with self.nested():
            self.expect(opening)
            while not self.accept(closing):
                found.append(read())
                if not self.accept(",") and not self.peek(closing):
                    raise self.expected(f"',' or {closing!r}")
        return found

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth == MAX_DEPTH:
            raise self.error(f"the text nests more than {MAX_DEPTH} levels deep")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _advance(self, position: int) -> None:
        blank = BLANK.match(self.text, position)
        self.position = blank.end() if blank else position


def _nests_too_deeply(item: object) -> bool:
    level = [item]
    for _ in range(MAX_DEPTH):
        lists = [list(each.values()) if isinstance(each, dict) else each for each in level]
        level = [child for each in lists if isinstance(each, list) for child in each]
        if not level:
            return False
    return True
