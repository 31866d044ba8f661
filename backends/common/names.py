"""Unique names for the tensors and variables of an artifact."""

from __future__ import annotations

from collections.abc import Iterable


class Namespace:
    """Hands out each name once. Those that are asked for again get a number, from `first` on."""

    def __init__(self, reserved: Iterable[str] = (), first: int = 1) -> None:
        self._taken = set(reserved)
        self._first = first
        self._next: dict[str, int] = {}

    def claim(self, name: str) -> str:
        unique = name
        while unique in self._taken:
            number = self._next.get(name, self._first)
            unique, self._next[name] = f"{name}_{number}", number + 1
        self._taken.add(unique)
        return unique
