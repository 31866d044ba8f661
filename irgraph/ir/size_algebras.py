"""Two things that `dims.interpret` can compute for a size: its symbols, and its bounds."""

import math
from dataclasses import dataclass
from typing import TypeAlias


class Symbols:
    def constant(self, value: int) -> frozenset[str]:
        return frozenset()

    def symbol(self, name: str) -> frozenset[str]:
        return frozenset({name})

    def add(self, left: frozenset[str], right: frozenset[str]) -> frozenset[str]:
        return left | right

    multiply = floor_divide = maximum = add


Interval: TypeAlias = tuple[float, float]


@dataclass(frozen=True)
class Intervals:
    may_be_zero: tuple[str, ...]
    """How the names of those symbols start that may be 0. The others are at least 1."""

    def constant(self, value: int) -> Interval:
        return value, value

    def symbol(self, name: str) -> Interval:
        return (0 if name.startswith(self.may_be_zero) else 1), math.inf

    def add(self, left: Interval, right: Interval) -> Interval:
        return left[0] + right[0], left[1] + right[1]

    def multiply(self, left: Interval, right: Interval) -> Interval:
        corners = [a * b if a and b else 0 for a in left for b in right]
        return min(corners), max(corners)

    def floor_divide(self, left: Interval, right: Interval) -> Interval:
        if right[0] != right[1] or right[0] <= 0:
            return (0 if left[0] >= 0 and right[0] >= 0 else -math.inf), math.inf
        low, high = (end if math.isinf(end) else end // right[0] for end in left)
        return low, high

    def maximum(self, left: Interval, right: Interval) -> Interval:
        return max(left[0], right[0]), max(left[1], right[1])
