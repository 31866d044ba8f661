"""The user's rules, and what each does to the tensors."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from irgraph.porting.errors import PortError
from irgraph.porting.layers import taken
from irgraph.porting.weights.entries import Entry
from irgraph.porting.weights.orders import Order


@dataclass(frozen=True)
class Rule:
    pattern: re.Pattern[str]

    def matches(self, name: str) -> bool:
        return self.pattern.search(name) is not None


@dataclass(frozen=True)
class Reorder(Rule):
    order: Order

    def apply(self, entry: Entry) -> Entry:
        if entry.is_ruled:
            raise ValueError("an earlier rule gives it an order already")
        return replace(entry.reordered(self.order), is_ruled=True)


@dataclass(frozen=True)
class Select(Rule):
    channels: slice | tuple[int, ...]
    axis: int

    def apply(self, entry: Entry) -> Entry:
        shape = entry.data.shape
        if not 0 <= self.axis < len(shape):
            raise ValueError(f"the shape {list(shape)} has no axis {self.axis}")
        every = range(shape[self.axis])
        kept = every[self.channels] if isinstance(self.channels, slice) else self.channels
        if not kept or not all(channel in every for channel in kept):
            raise ValueError(f"the channels are not among the {len(every)} of axis {self.axis}")
        step = f"{len(kept)} of {len(every)} on axis {self.axis}"
        return entry.changed(taken(entry.data, self.axis, kept), step)


@dataclass(frozen=True)
class Rename(Rule):
    replacement: str


@dataclass(frozen=True)
class Rules:
    origin: str = ""
    moving_averages: bool = False
    skips: tuple[Rule, ...] = ()
    reorders: tuple[Reorder, ...] = ()
    selects: tuple[Select, ...] = ()
    renames: tuple[Rename, ...] = ()

    def skipped(self, sources: Sequence[str]) -> set[str]:
        """Those of these stored names that are left out."""
        return {name for rule in self.skips for name in self._matching("skip", rule, sources)}

    def reorder(self, entries: list[Entry]) -> list[Entry]:
        return self._apply("order", self.reorders, entries)

    def select(self, entries: list[Entry]) -> list[Entry]:
        return self._apply("select", self.selects, entries)

    def rename(self, names: list[str]) -> list[str]:
        """Each rule works on what the earlier ones have left."""
        for rule in self.renames:
            self._matching("rename", rule, names)
            names = [rule.pattern.sub(rule.replacement, name) for name in names]
        return names

    def _apply(
        self, key: str, rules: Iterable[Reorder | Select], entries: list[Entry]
    ) -> list[Entry]:
        entries = list(entries)
        for rule in rules:
            # A pattern for a whole layer does not mean its step counter.
            places = [place for place, entry in enumerate(entries) if entry.data.shape]
            matched = self._matching(key, rule, [entries[place].source for place in places])
            for place in places:
                if (entry := entries[place]).source in matched:
                    try:
                        entries[place] = rule.apply(entry)
                    except ValueError as error:
                        raise self._error(key, rule, f"fails on {entry.source}: {error}") from None
        return entries

    def _matching(self, key: str, rule: Rule, names: Sequence[str]) -> set[str]:
        if matched := set(filter(rule.matches, names)):
            return matched
        from difflib import get_close_matches

        nearest = ", ".join(get_close_matches(rule.pattern.pattern, names, cutoff=0))
        raise self._error(key, rule, f"matches nothing; the nearest names are {nearest}")

    def _error(self, key: str, rule: Rule, problem: str) -> PortError:
        return PortError(f"{self.origin}: the {key} rule '{rule.pattern.pattern}' {problem}")
