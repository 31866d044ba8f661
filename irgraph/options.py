"""The user's choices about which part of a model to load."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

from irgraph.errors import ModelError, UsageError, shown
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.types import DType, TensorType

ShapeSpec: TypeAlias = Sequence[int | str | None]
"""A size, a word that names a free size, or None (or "?") for a free size, for each axis."""

_DTYPES = {name: dtype for dtype in DType for name in (dtype.value, str(dtype))}


class LoadKeywords(TypedDict, total=False):
    """The keyword arguments of every function that opens a model."""

    weights: str | os.PathLike[str] | None
    inputs: str | Sequence[str] | Mapping[str, ShapeSpec | str | None] | None
    outputs: str | Sequence[str] | None
    consts: Mapping[str, Any] | None
    signature: str | None
    tags: str | Sequence[str] | None
    custom_objects: Mapping[str, Any] | None
    kv_cache: bool | None
    moving_averages: bool | None


@dataclass(frozen=True)
class LoadOptions:
    """`LoadKeywords`, checked and in one form. Inputs and outputs are in the user's order."""

    weights: Path | None = None
    inputs: Mapping[str, ShapeSpec | None] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    consts: Mapping[str, Any] = field(default_factory=dict)
    signature: str | None = None
    tags: tuple[str, ...] = ()
    custom_objects: Mapping[str, Any] = field(default_factory=dict)
    input_dtypes: Mapping[str, DType] = field(default_factory=dict)
    """Those that `inputs` gave. A frontend takes one where the model does not say."""
    kv_cache: bool = False
    moving_averages: bool | None = None
    """Whether to take a checkpoint's averaged weights. None means no, with a warning."""
    lists_inputs: bool = False
    """Whether `inputs` was given at all, if only as an empty list."""

    @classmethod
    def parse(cls, keywords: LoadKeywords) -> LoadOptions:
        if unknown := set(keywords) - LoadKeywords.__optional_keys__:
            raise UsageError(f"there is no option {min(unknown)}")
        weights, inputs = keywords.get("weights"), keywords.get("inputs")
        if not isinstance(inputs, Mapping):
            pairs = [_parse_input(text) for text in _as_tuple(inputs)]
            _require_distinct("input", [name for name, _ in pairs])
            inputs = dict(pairs)
        types = {name: _parse_type(given) for name, given in inputs.items()}
        outputs = _as_tuple(keywords.get("outputs"))
        _require_distinct("output", outputs)
        return cls(
            None if weights is None else Path(weights),
            {name: shape for name, (_, shape) in types.items()},
            outputs,
            keywords.get("consts") or {},
            keywords.get("signature"),
            _as_tuple(keywords.get("tags")),
            keywords.get("custom_objects") or {},
            {name: dtype for name, (dtype, _) in types.items() if dtype},
            bool(keywords.get("kv_cache")),
            keywords.get("moving_averages"),
            lists_inputs=keywords.get("inputs") is not None,
        )

    def allow_only(self, names: Iterable[str], what: str) -> None:
        """Refuse the options that mean nothing for `what`, such as "a Keras model"."""
        allowed = {*names, "input_dtypes", "lists_inputs"}
        for option in {option.name for option in fields(self)} - allowed:
            if getattr(self, option):
                raise UsageError(f"the option {option} does not apply to {what}; leave it out")


def input_type(
    name: str,
    dtype: DType,
    declared: Sequence[Dim | None] | None,
    given: ShapeSpec | None,
    *,
    batch_first: bool,
) -> TensorType:
    """An input's type, from the shape that the model declares and the one that the user gives.

    Either may be None. With `batch_first`, a free first axis is the size "batch" that all inputs
    share; any other free size that the user does not name is the input's own.
    """
    if declared is None and given is None:
        raise ModelError(f"input {name} has no shape; give one, as in --input {name}=1,?,?,3")
    if declared is not None and given is not None and len(declared) != len(given):
        raise ModelError(
            f"input {name} has {len(declared)} axes, but {len(given)} sizes are given; "
            "give one for each axis, the batch included"
        )
    shape: list[Dim] = []
    for axis in range(len(declared or given or ())):
        size = declared[axis] if declared else None
        wanted = _given_size(name, given[axis]) if given else None
        if isinstance(size, int) and isinstance(wanted, int) and size != wanted:
            raise ModelError(
                f"axis {axis} of input {name} has the fixed size {size}, not {wanted}; "
                "only a free size can be chosen"
            )
        if wanted is not None and not isinstance(size, int):
            size = wanted
        own = "batch" if batch_first and axis == 0 else f"{_as_word(name)}_dim{axis}"
        shape.append(dims.symbol(own) if size is None else size)
    return TensorType(dtype, shape)


def _as_word(name: str) -> str:
    """An identifier that differs for any two names."""
    escaped = re.sub(r"\W", lambda m: f"_{ord(m[0]):x}_", name.removesuffix(":0"), flags=re.ASCII)
    return escaped if escaped.isidentifier() else f"_{escaped}"


def _given_size(name: str, size: int | str | None) -> Dim | None:
    text = str(size).strip()
    if text in ("None", "?", "-1"):
        return None
    if text.isidentifier():
        return dims.symbol(text)
    if not text.isdecimal() or int(text) == 0:
        raise UsageError(f"input {name}: {shown(size)} is not a positive size, a word or ?")
    return int(text)


def _parse_input(text: str) -> tuple[str, str | None]:
    name, equals, type = text.rpartition("=")
    return (name, type) if equals else (text, None)


def _parse_type(given: ShapeSpec | str | None) -> tuple[DType | None, ShapeSpec | None]:
    """A text is sizes, a dtype, or both, as in "1,?", "int32" and "int32[1,?]"."""
    if not isinstance(given, str):
        return None, given
    word, bracket, rest = given.strip().partition("[")
    dtype = _DTYPES.get(word.strip().lower())
    if dtype is None and bracket and word:
        names = ", ".join(each.value for each in DType)
        raise UsageError(f"{shown(word)} is not a dtype; choose from {names}")
    if dtype and not bracket:
        return dtype, None
    sizes = (rest if dtype else given).strip("[]() ").removesuffix(",")
    # Types are printed with the labels of their axes, and may be copied so.
    return dtype, [size.rpartition(":")[2] for size in sizes.split(",")] if sizes else ()


def _as_tuple(items: str | Sequence[str] | None) -> tuple[str, ...]:
    return (items,) if isinstance(items, str) else tuple(items or ())


def _require_distinct(what: str, names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"the {what} {name} is selected twice")
