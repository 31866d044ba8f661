"""The error of a port."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from irgraph.errors import IRGraphError

if TYPE_CHECKING:
    from irgraph.porting.modules.report import PortReport

_MOST_LINES = 40


class PortError(IRGraphError):
    """Weights do not fit their target, or the rules for moving them are wrong."""

    report: PortReport | None = None
    """What `port` found out before it gave up."""

    @classmethod
    def listing(cls, heading: str, problems: Iterable[str], hint: str = "") -> PortError:
        lines = list(problems)
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more"]
        return cls("\n".join([f"{heading}:", *(f"  {line}" for line in lines), hint]).rstrip())


class AmbiguousOrderError(PortError):
    """The order of some tensor cannot be told, and no rule gives it."""
