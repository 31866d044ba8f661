"""Rearrangements in a notation for people: "HWIO -> OIHW", "(HWC)O -> O(CHW)"."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from irgraph.ir.axes import permutation_between
from irgraph.ir.tensors import Tensor

KEEP = "keep"

_AXIS = r"[A-Z1]|\([A-Z]+\)"
_MOST_LETTERS = 16


@dataclass(frozen=True)
class Order:
    """A letter is an axis, letters in brackets are merged into one, and 1 is an axis of size one.

    Raises `ValueError` for a malformed order, and for a tensor that does not fit.
    """

    text: str
    sizes: Mapping[str, int] = field(default_factory=dict)
    """For the merged axes of the stored tensor: all letters of each but one."""

    def __post_init__(self) -> None:
        if self.text == KEEP and not self.sizes:
            return
        if not re.fullmatch(rf"\s*({_AXIS})+\s*->\s*({_AXIS})+\s*", self.text):
            raise ValueError(f'an order looks like "HWIO -> OIHW", or is "{KEEP}"')
        before, after = ("".join(side) for side in self._sides())
        if sorted(before) != sorted(after) or len(set(before)) != len(before):
            raise ValueError("both sides of an order must have the same letters, each once")
        if len(before) > _MOST_LETTERS:
            raise ValueError(f"an order has at most {_MOST_LETTERS} letters")
        if not all(name in list(before) and size > 0 for name, size in self.sizes.items()):
            raise ValueError("sizes gives positive numbers for letters of the order")

    def apply(self, tensor: Tensor) -> Tensor:
        if self.text == KEEP:
            return tensor
        before, after = self._sides()
        sizes = self._solve(before, tensor.shape)
        split = [sizes[letter] for letter in "".join(before)]
        perm = permutation_between("".join(before), "".join(after))
        shape = [math.prod(sizes[letter] for letter in axis) for axis in after]
        return Tensor(
            tensor.dtype, shape, lambda: tensor.load().reshape(split).transpose(perm).reshape(shape)
        )

    def _sides(self) -> list[list[str]]:
        """The letters of each axis, before and after."""
        sides = self.text.split("->")
        return [[axis.strip("()1") for axis in re.findall(_AXIS, side)] for side in sides]

    def _solve(self, axes: list[str], shape: tuple[int, ...]) -> dict[str, int]:
        misfit = ValueError(f"the order {self} does not fit the shape {list(shape)}")
        if len(axes) != len(shape):
            raise misfit
        sizes = dict(self.sizes)
        for letters, size in zip(axes, shape, strict=True):
            unknown = [letter for letter in letters if letter not in sizes]
            if len(unknown) > 1:
                raise ValueError(f"sizes must give all but one of the letters ({letters})")
            known = math.prod(sizes.get(letter, 1) for letter in letters)
            sizes.update(dict.fromkeys(unknown, size // known))
            if math.prod(sizes[letter] for letter in letters) != size:
                raise misfit
        return sizes

    def __str__(self) -> str:
        return " -> ".join(side.strip() for side in self.text.split("->"))
