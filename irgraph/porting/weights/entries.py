"""One tensor on its way from the source to the target."""

from __future__ import annotations

from dataclasses import dataclass, replace

from irgraph.ir.tensors import Tensor
from irgraph.porting import names
from irgraph.porting.weights.orders import Order

GATE_COUNTS = {"RNN": 1, "GRU": 3, "LSTM": 4}


@dataclass(frozen=True, eq=False)
class Entry:
    source: str
    """The stored name. A filler has the name that it would be stored under."""
    layer: str
    role: str
    """The target's name for the tensor within its layer, or "" if it belongs to none."""
    kind: str
    """The layer's class in `torch.nn`, or its start, such as "BatchNorm"."""
    stored: Tensor | None
    """None for a neutral filler: a tensor that the target needs and the source lacks."""
    data: Tensor
    order: str = ""
    """How `data` follows from `stored`, in words."""
    doubt: str = ""
    """Why the order cannot be told, unless a rule gives it."""
    is_ruled: bool = False

    @property
    def name(self) -> str:
        return names.joined(self.layer, self.role)

    def reordered(self, order: Order) -> Entry:
        """With the stored tensor in this order, whatever was concluded before."""
        data = order.apply(self.stored or self.data)
        return replace(self, data=data, order=str(order), doubt="")

    def changed(self, data: Tensor, step: str) -> Entry:
        """After one more step, which `order` then lists."""
        return replace(self, data=data, order=", ".join(filter(None, (self.order, step))))
