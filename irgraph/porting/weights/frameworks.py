"""How each target framework names a layer's tensors. Entries start out as PyTorch's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from irgraph.backends.pytorch.layers import filler
from irgraph.porting.layers import taken
from irgraph.porting.weights.entries import GATE_COUNTS, Entry

_CHAINER_LINEAR = {"weight": "W", "bias": "b"}
_CHAINER_NORM = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "avg_mean",
    "running_var": "avg_var",
    "num_batches_tracked": "N",
}


@dataclass(frozen=True)
class Framework:
    separator: str
    convert: Callable[[list[Entry]], list[Entry]]


def _for_chainer(entries: list[Entry]) -> list[Entry]:
    roles: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        roles[entry.layer].add(entry.role)
    converted: list[Entry] = []
    for entry in entries:
        if entry.kind in GATE_COUNTS:
            converted += _n_step(entry)
            if "bias_ih_l0" not in roles[entry.layer]:  # Chainer's links cannot do without.
                converted += _n_step(_zero_bias(entry))
        else:
            names = _CHAINER_NORM if "Norm" in entry.kind else _CHAINER_LINEAR
            converted.append(replace(entry, role=names.get(entry.role, entry.role)))
    return converted


def _zero_bias(weight: Entry) -> Entry:
    role = weight.role.replace("weight", "bias")
    zeros = filler(weight.data.dtype, weight.data.shape[:1], 0)
    return Entry(f"{weight.layer}/{role}", weight.layer, role, weight.kind, None, zeros)


def _n_step(entry: Entry) -> Iterator[Entry]:
    """`NStepLSTM` and its kin have PyTorch's gate order, but a tensor for each gate."""
    count = GATE_COUNTS[entry.kind]
    units, first = entry.data.shape[0] // count, count if "_hh_" in entry.role else 0
    for gate in range(count):
        data = taken(entry.data, 0, range(gate * units, (gate + 1) * units))
        yield replace(entry.changed(data, f"gate {gate}"), role=f"0/{entry.role[0]}{first + gate}")


FRAMEWORKS = {"torch": Framework(".", list), "chainer": Framework("/", _for_chainer)}
