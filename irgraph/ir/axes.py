"""Axis labels, orders and permutations.

An order is a string with one letter an axis, such as "NHWC"; "_" marks an axis with no label.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from functools import cache
from typing import Final, TypeAlias, TypeVar

from irgraph.errors import IRError

__all__ = [
    "Permutation",
    "channels_first",
    "channels_last",
    "conflict",
    "invert",
    "is_identity",
    "permutation_between",
    "permute",
    "spatial_axes",
    "spatial_labels",
]

T = TypeVar("T")

Permutation: TypeAlias = tuple[int, ...]
"""As in `numpy.transpose`: axis `i` of the result is axis `perm[i]` of the operand."""


class Axis(StrEnum):
    """What an axis stands for."""

    N = "N"  # batch
    C = "C"  # channels or features
    D = "D"  # depth
    H = "H"  # height
    W = "W"  # width
    T = "T"  # time: the one spatial axis of a sequence
    O = "O"  # noqa: E741  (a weight's output channels)
    I = "I"  # noqa: E741  (a weight's input channels)


UNLABELLED: Final = "_"
LABELS: Final = frozenset({*Axis, UNLABELLED})

NHWC: Final = "NHWC"
NCHW: Final = "NCHW"
NTC: Final = "NTC"
NCT: Final = "NCT"
NDHWC: Final = "NDHWC"
NCDHW: Final = "NCDHW"
OIHW: Final = "OIHW"
HWCN: Final = "HWIO"
"""A Keras or TensorFlow kernel. Its customary name calls the input axis C and the output axis N."""

_SPATIAL = {1: "T", 2: "HW", 3: "DHW"}


def spatial_labels(spatial_rank: int) -> str:
    """The labels of one, two or three spatial axes: "T", "HW" or "DHW"."""
    if spatial_rank not in _SPATIAL:
        raise IRError(f"data has 1 to 3 spatial axes, not {spatial_rank}")
    return _SPATIAL[spatial_rank]


@cache
def channels_first(rank: int) -> str:
    return f"NC{spatial_labels(rank - 2)}"


@cache
def channels_last(rank: int) -> str:
    return f"N{spatial_labels(rank - 2)}C"


@cache
def spatial_axes(order: str) -> tuple[int, ...]:
    """Where the spatial axes of a data or kernel order are, outermost first."""
    return tuple(order.index(label) for label in spatial_labels(len(order) - 2))


@cache
def conflict(left: str, right: str) -> bool:
    """Whether two orders of one rank give some axis different labels."""
    return left != right and any(
        a != b and UNLABELLED not in (a, b) for a, b in zip(left, right, strict=True)
    )


def merge_labels(*orders: str) -> str:
    """For orders aligned at the right, each axis's label where they agree on one."""
    if orders.count(orders[0]) == len(orders):
        return orders[0]
    rank = max(map(len, orders))
    columns = zip(*(order.rjust(rank, UNLABELLED) for order in orders), strict=True)
    candidates = (set(column) - {UNLABELLED} for column in columns)
    return "".join(labels.pop() if len(labels) == 1 else UNLABELLED for labels in candidates)


@cache
def permutation_between(source: str, target: str) -> Permutation:
    """The transpose that takes data in the order `source` to the order `target`."""
    if sorted(source) != sorted(target) or len(set(source)) != len(source):
        raise IRError(f"{source} is not a rearrangement of {target}")
    return tuple(source.index(label) for label in target)


def permute(items: Sequence[T], perm: Permutation) -> tuple[T, ...]:
    return tuple([items[axis] for axis in perm])


def invert(perm: Permutation) -> Permutation:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def is_identity(perm: Permutation) -> bool:
    return perm == tuple(range(len(perm)))


def normalize_axis(axis: int, rank: int) -> int:
    """The position of an axis that may be counted from the end."""
    if not -rank <= axis < rank:
        raise IRError(f"there is no axis {axis} in a tensor of rank {rank}")
    return int(axis) % rank
