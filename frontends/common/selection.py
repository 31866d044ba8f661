"""The names that the user gives to --input, --output and --const, and the values of --const."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from irgraph.errors import UsageError, did_you_mean, shown
from irgraph.ir.dims import Dim
from irgraph.ir.types import Array, DType

T = TypeVar("T")


def only_match(name: str, matches: Sequence[tuple[str, T]], known: Iterable[str], noun: str) -> T:
    """What a name stands for. `matches` has what it fits in the source's terms, by full name."""
    if not matches:
        advice = did_you_mean(name, known, "`irgraph inspect` and `irgraph dump-ir` show the names")
        raise UsageError(f"the model has no {noun} {name}; {advice}")
    if len(matches) > 1:
        names = list(dict.fromkeys(full_name for full_name, _ in matches))
        advice = f"give one of {', '.join(names[:5])}" if names[1:] else "rename one of them"
        raise UsageError(f"{name} is ambiguous: it fits {len(matches)} {noun}s; {advice}")
    return matches[0][1]


def require_distinct(chosen: Iterable[tuple[str, Hashable]]) -> None:
    """No two names may stand for one input or constant."""
    names: dict[Hashable, str] = {}
    for name, target in chosen:
        if target in names:
            also = f", also as {names[target]}" if names[target] != name else ""
            raise UsageError(f"{name} is selected twice as an input or a constant{also}")
        names[target] = name


def checked_constant(
    name: str, given: object, dtype: DType, shape: Sequence[Dim | None] | None, repeats: bool
) -> Array:
    """The value of --const, in this dtype and with all the axes of `shape`, unless that is None.

    With `repeats`, an axis may be missing or of size 1, and the caller broadcasts it.
    """
    try:
        numbers = np.asarray(given)
        with np.errstate(all="ignore"):
            array = numbers.astype(dtype.numpy)
        is_exact = numbers.dtype.kind in "biuf" and (dtype.is_float or np.all(array == numbers))
    except (TypeError, ValueError, OverflowError):
        is_exact = False
    if not is_exact:
        raise UsageError(f"the constant {shown(given)} for {name} is not of type {dtype}")
    if shape is None:
        return array
    sizes = (1,) * (len(shape) - array.ndim) * repeats + array.shape
    if len(sizes) != len(shape) or any(
        isinstance(wanted, int) and size != wanted and not (repeats and size == 1)
        for size, wanted in zip(sizes, shape, strict=True)
    ):
        text = ", ".join("?" if size is None else str(size) for size in shape)
        raise UsageError(f"the constant for {name} has the shape {list(array.shape)}, not [{text}]")
    return array.reshape(sizes)
