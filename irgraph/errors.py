"""Every error that irgraph raises on purpose."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class IRGraphError(Exception):
    """The base of all errors. Its message is complete without a traceback."""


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
    def listing(cls, heading: str, refusals: Iterable[Refusal], hint: str = "") -> UnsupportedError:
        """One error that names every refused layer once."""
        unique = tuple(dict.fromkeys(refusals))
        lines = [f"{heading}:", *(f"  {layer}: {reason}" for layer, reason in unique)]
        error = cls("\n".join([*lines, hint] if hint else lines))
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


def did_you_mean(name: str, known: Iterable[str], otherwise: str) -> str:
    """Advice for an unknown name: the known ones that resemble it, if there are any."""
    from difflib import get_close_matches

    close = get_close_matches(name[:200], list(dict.fromkeys(known))[:20_000])
    return f"did you mean {' or '.join(close)}?" if close else otherwise
