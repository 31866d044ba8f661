"""What a checkpoint holds besides the model's weights."""

from __future__ import annotations

import re
from collections.abc import Mapping

from irgraph.formats.moving_averages import average_keys
from irgraph.ir.tensors import Tensor

_BOOKKEEPING = re.compile(
    r"(^|/)(global_step|beta\d_power(_\d+)?|save_counter|optimizer|keras_api/metrics)(/|$)"
    r"|/\.OPTIMIZER_SLOT/"
)


def training_state(tensors: Mapping[str, Tensor]) -> list[str]:
    """Step counters, and an optimiser's slots, which are stored below their weight's name."""
    return [
        name for name in tensors if _BOOKKEEPING.search(name) or name.rpartition("/")[0] in tensors
    ]


def moving_averages(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """For each weight that has an averaged copy, the copy's name."""
    return {name: average for name, average in average_keys(tensors).items() if name in tensors}
