"""What `port` gives."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from irgraph.porting.columns import aligned


@dataclass(frozen=True)
class PortReport:
    """How a source's layers were paired with a module's, and how the numbers compare."""

    mapping: Mapping[str, str]
    """From the module's layers and other parameters to the source's, in the order of their use."""
    errors: Mapping[str, float]
    """For the layers and outputs that were compared, as a share of the largest magnitude."""
    unmatched_source: tuple[str, ...] = ()
    unmatched_module: tuple[str, ...] = ()
    first_difference: str | None = None
    """The first of the module's layers that gives other numbers, or "output 0"."""
    cause: str = ""
    """What is likely to blame. It starts with a word such as epsilon, padding or activation."""
    notes: tuple[str, ...] = ()
    partial: bool = False
    """Whether what is unmatched was allowed to stay as it was."""

    @property
    def problems(self) -> list[str]:
        """What made the port fail, one line each."""
        lines = []
        if self.first_difference is not None:
            lines += [
                f"{self.first_difference} is the first to differ",
                f"likely cause: {self.cause}",
            ]
        return lines if self.partial and self.mapping else lines + self._unmatched()

    def _unmatched(self) -> list[str]:
        ours = "left as it was" if self.partial else "only in the module"
        lines = [f"{ours}: {name}" for name in self.unmatched_module]
        return lines + [f"only in the source: {name}" for name in self.unmatched_source]

    def __str__(self) -> str:
        errors = {name: f"{error:.1e}" for name, error in self.errors.items()}
        names = {**self.mapping, **errors}
        rows = [(name, self.mapping.get(name, ""), errors.get(name, "")) for name in names]
        table = aligned([("module", "source", "error"), *rows])
        return "\n".join([*table, *self.notes, *dict.fromkeys(self.problems + self._unmatched())])
