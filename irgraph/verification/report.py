"""What a verification found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from irgraph.errors import VerificationError, printable
from irgraph.verification.comparison import Difference


class Check(NamedTuple):
    """One output, on one set of inputs."""

    inputs: str
    output: str
    difference: Difference
    tolerance: float

    @property
    def passes(self) -> bool:
        return self.difference.within(self.tolerance)


@dataclass(frozen=True, repr=False)
class Report:
    """The outcome of `Result.verify`."""

    target: str
    reference: str
    """What the artifact was compared with: the source's framework, or the unoptimised IR."""
    tolerance: float
    """The largest that any output was allowed."""
    checks: tuple[Check, ...]
    warnings: tuple[str, ...]

    @property
    def error(self) -> float:
        """The largest error, as a share of the largest magnitude of its output."""
        return max((check.difference.error for check in self.checks), default=0.0)

    def __repr__(self) -> str:
        verdict = "agrees with" if all(check.passes for check in self.checks) else "differs from"
        lines = [
            f"{self.target} {verdict} {self.reference} (tolerance {_short(self.tolerance)})",
            *map(self._line, self.checks),
            *(f"warning: {warning}" for warning in self.warnings),
        ]
        return printable("\n".join(lines))

    def _line(self, check: Check) -> str:
        own = f" (tolerance {_short(check.tolerance)})" * (check.tolerance != self.tolerance)
        return f"  {check.inputs} -> {check.output}: {check.difference}{own}"


def _short(tolerance: float) -> str:
    return f"{tolerance:.1e}".replace(".0e", "e")


class Fault(NamedTuple):
    """Where a difference comes in."""

    stage: str
    """"frontend", "backend", or "pass " and its name."""
    layer: str | None
    detail: str

    def __str__(self) -> str:
        culprit = self.stage if self.stage.startswith("pass ") else f"the {self.stage}"
        first = f"{self.layer}: {self.detail}" if self.layer else f"not known; {self.detail}"
        return f"first layer that differs: {first}\nbrought in by: {culprit}"


def failure(report: Report, fault: Fault) -> VerificationError:
    error = VerificationError(f"{report}\n{fault}")
    error.stage, error.layer = fault.stage, fault.layer
    return error
