"""Every error that irgraph raises on purpose."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import NamedTuple

# Control characters but the line end and the tab, and those that reverse the direction of text.
_ACTIVE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
_LONGEST_TEXT = 80
_MOST_ITEMS = 8
_DEEPEST = 3
_CUT_THEM_OFF = "Cut them off with --input and --output."


class IRGraphError(Exception):
    """The base of all errors. Its message is complete without a traceback.

    It reads "place: cause; next step". Values get into it through `shown` and `listed`.
    """

    def __str__(self) -> str:
        return printable(super().__str__())


class UsageError(IRGraphError):
    """An argument or flag is malformed, or names something that does not exist."""


class ModelError(IRGraphError):
    """A model cannot be read, or contradicts itself."""


class ParseError(ModelError):
    """IR text is malformed."""

    def __init__(self, message: str, line: int, column: int, file: str = "<text>") -> None:
        super().__init__(f"{file}:{line}:{column}: {message}")
        self.line = line
        self.column = column


class Refusal(NamedTuple):
    """One thing that cannot be compiled, and why."""

    layer: str
    reason: str


class UnsupportedError(IRGraphError):
    """A sound model uses something that irgraph or the target cannot express.

    Code that does not know its layer gives the reason alone. Whoever walks the model catches
    that, goes on, and raises `UnsupportedError.listing(...)` at the end.
    """

    refusals: tuple[Refusal, ...] = ()

    @classmethod
    def listing(
        cls, heading: str, refusals: Iterable[Refusal], hint: str = _CUT_THEM_OFF
    ) -> UnsupportedError:
        """One error that names every refused layer once, and ends with the next step."""
        unique = tuple(dict.fromkeys(refusals))
        lines = [f"{heading}:", *(f"  {layer}: {reason}" for layer, reason in unique)]
        error = cls("\n".join([*lines, hint]).rstrip())
        error.refusals = unique
        return error


class IRError(IRGraphError):
    """An op's operands break its type rule, or a graph is malformed."""


class PassError(IRGraphError):
    """A pass raised, broke the graph or never settled."""


class OutputError(IRGraphError):
    """An output could not be written."""


class RunError(IRGraphError):
    """A model could not be run: the inputs do not fit, or the runtime failed."""


class MissingDependencyError(IRGraphError):
    """An optional package or runtime is not installed. The message says how to get it."""


class VerificationError(IRGraphError):
    """An artifact does not give the numbers of its source."""

    stage: str = ""
    """What brought the difference: "frontend", "backend" or "pass NAME"."""
    layer: str | None = None
    """The first source layer that differs."""


class InternalError(IRGraphError):
    """A bug in irgraph, not a fault of the model. Its `__cause__` is the original exception."""


def with_next_step(error: IRGraphError, step: str) -> str:
    """The message, with this step unless it has one, after a semicolon or on a line of its own."""
    return str(error) if re.search(r"; |\n", str(error)) else f"{error}; {step}"


def printable(text: object) -> str:
    """With escapes for all that a terminal would act on, since a model's names may be anything."""
    return re.sub(_ACTIVE, lambda found: ascii(found[0])[1:-1], str(text))


def warn(message: str, stacklevel: int = 1) -> None:
    """`warnings.warn` for a message that may hold a model's names."""
    warnings.warn(printable(message), stacklevel=stacklevel + 1)


def did_you_mean(name: str, known: Iterable[str], otherwise: str) -> str:
    """Advice for an unknown name: the known ones that resemble it, if there are any."""
    from difflib import get_close_matches

    close = get_close_matches(name[:200], list(dict.fromkeys(known))[:20_000])
    return f"did you mean {' or '.join(close)}?" if close else otherwise


def shown(value: object, depth: int = _DEEPEST) -> str:
    """A value from a model or an argument, briefly, and as its user would write it."""
    if callable(plain := getattr(value, "tolist", None)) and not isinstance(value, type):
        value = plain()
    match value:
        case bytes():
            return shown(value[: _LONGEST_TEXT + 1].decode(errors="replace"), depth)
        case str():
            text = value[:_LONGEST_TEXT] + "..." * (len(value) > _LONGEST_TEXT)
            return repr(text) if depth == _DEEPEST else json.dumps(text)
        case {"class_name": str(name)}:
            return f"a {name[:_LONGEST_TEXT]}"
        case Mapping() if depth:
            pairs = (f"{key!s:.80}: {shown(item, depth - 1)}" for key, item in value.items())
            return f"{{{listed(pairs, _MOST_ITEMS)}}}"
        case list() | tuple() if depth:
            return f"[{listed((shown(item, depth - 1) for item in value), _MOST_ITEMS)}]"
        case Mapping() | list() | tuple():
            return "..."
        case None | int() | float():
            return str(value)
    has_words = type(value).__str__ is not object.__str__
    return f"{value!s:.80}" if has_words else f"a {type(value).__name__}"


def listed(names: Iterable[object], most: int = 20) -> str:
    """The first few, with commas between them."""
    first = list(map(str, islice(names, most + 1)))
    return ", ".join(first[:most] + ["..."] * (len(first) > most))


def exception_text(error: BaseException) -> str:
    """The last line of its traceback, for a bug in someone's code."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")
