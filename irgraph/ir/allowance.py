"""How much folding a graph may ask for, so that a small file cannot stand for endless work."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from irgraph.ir.tensors import Tensor

FREE_WORK = 1 << 26
WORK_PER_STORED_ELEMENT = 200


@dataclass
class Allowance:
    """Work is counted in elements read or written. Each stored tensor adds to what is left."""

    _left: int = FREE_WORK
    _credited: set[Tensor] = field(default_factory=set)

    def spend(self, work: int, operands: Iterable[Tensor]) -> bool:
        """False, with nothing spent, if that much is not left."""
        for tensor in operands:
            if not tensor.work and tensor not in self._credited:
                self._credited.add(tensor)
                self._left += WORK_PER_STORED_ELEMENT * tensor.size
        if work > self._left:
            return False
        self._left -= work
        return True

    def copy(self) -> Allowance:
        return Allowance(self._left, set(self._credited))
