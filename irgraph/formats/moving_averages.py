"""The keys under which a TensorFlow checkpoint keeps averaged copies of its weights."""

from __future__ import annotations

import re
from collections.abc import Iterable

# As written by tf.train.ExponentialMovingAverage, and by the MovingAverage of TensorFlow Addons.
_MARK = re.compile(r"/ExponentialMovingAverage$|/\.OPTIMIZER_SLOT/.+/average(?=/\.ATTRIBUTES/)")

FACT = "weights with moving averages"
"""The key under which `inspect` counts them."""
ADVICE = "give --moving-averages to use them, or --no-moving-averages to keep the raw weights"


def average_keys(keys: Iterable[str]) -> dict[str, str]:
    """From the key of each weight that has an averaged copy, to the copy's."""
    return {_MARK.sub("", key): key for key in keys if _MARK.search(key)}
