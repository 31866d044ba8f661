"""Stretches of mapped files, and the JSON in them."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from irgraph.errors import ModelError
from irgraph.formats.untrusted import reporting_damage
from irgraph.ir.tensors import MappedFile

MAX_JSON_BYTES = 1 << 28
MAX_JSON_DEPTH = 200


@dataclass(frozen=True)
class Region:
    """A whole file, or a member that an archive stores uncompressed."""

    file: MappedFile
    offset: int
    size: int

    @classmethod
    def whole(cls, path: Path) -> Region:
        file = MappedFile(path)
        return cls(file, 0, file.size)

    def view(self) -> memoryview:
        return self.file.view(self.offset, self.size)

    def json(self, what: str) -> dict[str, Any]:
        if self.size > MAX_JSON_BYTES:
            raise ModelError(f"{what} is larger than the limit of {MAX_JSON_BYTES} bytes")
        return parse_json(bytes(self.view()), what)


def parse_json(data: bytes, what: str) -> dict[str, Any]:
    """An object, which may be encoded twice."""
    too_deep = ModelError(f"{what} is nested deeper than the limit of {MAX_JSON_DEPTH} levels")
    try:
        with reporting_damage(what):
            parsed = json.loads(data)
            parsed = json.loads(parsed) if isinstance(parsed, str) else parsed
    except RecursionError:
        raise too_deep from None
    if not isinstance(parsed, dict):
        raise ModelError(f"{what} is not a JSON object")
    level: list[Any] = [parsed]
    for _ in range(MAX_JSON_DEPTH):
        members = (m for item in level for m in (item.values() if isinstance(item, dict) else item))
        level = [member for member in members if isinstance(member, dict | list)]
    if level:
        raise too_deep
    return parsed
