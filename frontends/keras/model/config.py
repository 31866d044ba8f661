"""A layer's config, which remembers what was read so that no option is silently ignored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from irgraph.errors import ModelError, UnsupportedError, shown

# These shape only training, or repeat what the graph and the weights say.
_HARMLESS_KEYS = frozenset(
    {
        "autocast",
        "batch_input_shape",
        "batch_shape",
        "batch_size",
        "dtype",
        "dynamic",
        "input_dtype",
        "input_shape",
        "name",
        "seed",
        "trainable",
    }
)
_HARMLESS_ENDINGS = ("initializer", "regularizer", "constraint")


class Config:
    """Read it like a dict. A key that is neither read nor ignored makes the layer an error."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self._entries = entries
        self._read: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def __getitem__(self, key: str) -> Any:
        if key not in self._entries:
            raise ModelError(f"its config has no {key}")
        self._read.add(key)
        return self._entries[key]

    def get(self, key: str, default: Any = None) -> Any:
        """The default stands for a key that is absent or null."""
        self._read.add(key)
        value = self._entries.get(key)
        return default if value is None else value

    def ints(self, key: str, count: int, default: int | None = None) -> tuple[int, ...]:
        """An option that is one number for all of `count` axes, or a number for each."""
        value = self[key] if default is None else self.get(key, default)
        numbers = tuple(value) if isinstance(value, list | tuple) else (value,) * count
        if len(numbers) != count or not all(isinstance(number, int) for number in numbers):
            raise ModelError(f"{key} must be {count} whole numbers, not {shown(value)}")
        return numbers

    def choice(self, key: str, *supported: Any) -> Any:
        """An option with few values, of which the first is the default."""
        value = self.get(key, supported[0])
        if value not in supported:
            raise UnsupportedError(f"{key}={shown(value)} is not supported")
        return value

    def ignore(self, *keys: str) -> None:
        """Declare that these keys do not affect the result."""
        self._read.update(keys)

    def take_all(self) -> dict[str, Any]:
        """Every entry that may matter and is not yet read, for a caller that checks them itself."""
        entries = {key: self._entries[key] for key in self.unread()}
        self._read.update(entries)
        return entries

    def unread(self) -> list[str]:
        keys = (key for key in self._entries if key not in self._read)
        return [k for k in keys if k not in _HARMLESS_KEYS and not k.endswith(_HARMLESS_ENDINGS)]


def decode(item: Any) -> Any:
    """JSON with the tuples, slices and arrays that Keras wrote as objects turned back."""
    if isinstance(item, list | tuple):
        return type(item)(map(decode, item))
    if not isinstance(item, dict):
        return item
    match item:
        case {"class_name": "__tuple__", "items": [*items]}:
            return tuple(map(decode, items))
        case {"class_name": "__tuple__", "config": {"value": [*items]} | [*items]}:
            return tuple(map(decode, items))
        case {"class_name": "TensorShape", "items": [*items]}:
            return tuple(items)
        case {"class_name": "__tensor_shape__", "config": [*items]}:
            return tuple(items)
        case {"class_name": "__ellipsis__" | "__Ellipsis__"}:
            return ...
        case {"class_name": "__slice__", "config": {"start": start, "stop": stop, "step": step}}:
            return slice(decode(start), decode(stop), decode(step))
        case {"class_name": "__bytes__", "config": {"value": text}}:
            return text
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": value, "dtype": dtype}}:
            return _array(value, dtype)
        case {"type": "ndarray", "value": value}:
            return value
    return {key: decode(value) for key, value in item.items()}


def _array(value: Any, dtype: Any) -> Any:
    """Numbers as an array. Anything else stays as JSON, for its reader to refuse."""
    numeric = isinstance(dtype, str) and dtype.rstrip("0123456789") in ("float", "int", "uint")
    return np.array(value, dtype) if numeric or dtype == "bool" else value
