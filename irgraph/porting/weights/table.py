"""What `export_weights` gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from irgraph.ir.tensors import Tensor
from irgraph.porting.columns import aligned


class Row(NamedTuple):
    source: str
    """The stored name, or "" for a neutral tensor that only the target has."""
    target: str
    order: str
    tensor: Tensor


@dataclass(frozen=True)
class WeightTable:
    """Where each tensor goes. Printing it gives the table of `--dry-run`."""

    rows: tuple[Row, ...]
    skipped: tuple[str, ...]
    """The stored tensors that are left out: training state, and those that a rule skips."""
    note: str = ""
    """Why the orders come from names, if they do not come from a graph."""

    @property
    def tensors(self) -> dict[str, Tensor]:
        """By the target's names. `load()` gives a tensor's numbers."""
        return {row.target: row.tensor for row in self.rows}

    def __str__(self) -> str:
        cells = [
            (source or "(neutral)", target, order, str(list(tensor.shape)))
            for source, target, order, tensor in self.rows
        ]
        cells += [(source, "(skipped)", "", "") for source in self.skipped]
        lines = aligned([("source", "target", "order", "shape"), *cells])
        return "\n".join([*lines, self.note]).rstrip()
