"""Reading a rules file. Every file that a release has accepted must open in all later ones."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from irgraph.formats.text import decode_text
from irgraph.porting.errors import PortError
from irgraph.porting.weights.orders import Order
from irgraph.porting.weights.rules import Rename, Reorder, Rule, Rules, Select

VERSION = 1
MAX_BYTES = 1 << 22

T = TypeVar("T")

_TYPE_NAMES = {
    str: "a string",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}
_SLICE = re.compile(r"(-?\d{1,18})?:(-?\d{1,18})?(?::(-?[1-9]\d{0,17}))?")


def read_rules(path: Path) -> Rules:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"a rules file has at most {MAX_BYTES >> 20} MB")
        return _rules(str(path), tomllib.loads(decode_text(data)))
    except OSError as error:
        raise PortError(f"{path} cannot be read: {error.strerror or error}") from None
    except (UnicodeError, RecursionError):
        raise PortError(f"{path} is not a rules file, which is TOML text") from None
    except tomllib.TOMLDecodeError as error:
        raise PortError(f"{path} is not valid TOML: {error}") from None
    except ValueError as error:
        raise PortError(f"{path}: {error}") from None


def _rules(origin: str, document: dict[str, Any]) -> Rules:
    if "version" not in document:
        raise ValueError(f"a rules file starts with `version = {VERSION}`")
    version = _checked(document["version"], int, "version")
    if not 1 <= version <= VERSION:
        advice = "; upgrade irgraph" if version > VERSION else ""
        raise ValueError(f"it has version {version}, but this irgraph reads {VERSION}{advice}")
    _require_keys(document, {"version"}, {"moving_averages", "skip", "order", "select", "rename"})
    return Rules(
        origin,
        _checked(document.get("moving_averages", False), bool, "moving_averages"),
        tuple(_each(document, "skip", lambda text: Rule(_pattern(text)))),
        tuple(_each(document, "order", _reorder)),
        tuple(_each(document, "select", _select)),
        tuple(_each(document, "rename", _rename)),
    )


def _each(document: Mapping[str, Any], key: str, parse: Callable[[Any], T]) -> Iterator[T]:
    for number, item in enumerate(_checked(document.get(key, []), list, key), start=1):
        try:
            yield parse(item)
        except ValueError as error:
            raise ValueError(f"{key} rule {number}: {error}") from None


def _reorder(item: Any) -> Reorder:
    _require_keys(item, {"match", "axes"}, {"sizes"})
    sizes = _checked(item.get("sizes", {}), dict, "sizes")
    for size in sizes.values():
        _checked(size, int, "a size")
    return Reorder(_pattern(item["match"]), Order(_checked(item["axes"], str, "axes"), sizes))


def _select(item: Any) -> Select:
    _require_keys(item, {"match", "channels"}, {"axis"})
    given = item["channels"]
    channels: slice | tuple[int, ...]
    if isinstance(given, str) and (bounds := _SLICE.fullmatch(given)):
        channels = slice(*(None if bound is None else int(bound) for bound in bounds.groups()))
    elif isinstance(given, list):
        channels = tuple(_checked(channel, int, "a channel") for channel in given)
    else:
        raise ValueError('channels is a slice, such as "1:", or a list, such as [2, 1, 0]')
    return Select(_pattern(item["match"]), channels, _checked(item.get("axis", 0), int, "axis"))


def _rename(item: Any) -> Rename:
    _require_keys(item, {"match", "to"}, set())
    pattern, replacement = _pattern(item["match"]), _checked(item["to"], str, "to")
    try:
        pattern.sub(replacement, "")
    except (re.error, IndexError) as error:
        raise ValueError(f"'{replacement}' is no replacement for this pattern: {error}") from None
    return Rename(pattern, replacement)


def _pattern(text: Any) -> re.Pattern[str]:
    try:
        return re.compile(_checked(text, str, "a pattern"))
    except (re.error, OverflowError) as error:
        raise ValueError(f"'{text}' is not a regular expression: {error}") from None


def _require_keys(table: Any, required: set[str], optional: set[str]) -> None:
    keys = _checked(table, dict, "it").keys()
    if unknown := keys - required - optional:
        known = ", ".join(sorted(required | optional))
        raise ValueError(f"there is no key {min(unknown)}; the keys are {known}")
    if missing := required - keys:
        raise ValueError(f"the key {min(missing)} is missing")


def _checked(value: Any, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise ValueError(f"{what} must be {_TYPE_NAMES[kind]}")
    return value
