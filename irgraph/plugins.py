"""Importing the user's own passes, ops, converters and stages."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from irgraph.entry_points import entry_points
from irgraph.errors import UsageError, exception_text

Plugin: TypeAlias = str | os.PathLike[str]

_LOADED: dict[str, ModuleType] = {}


def load_plugins(plugins: Plugin | Iterable[Plugin]) -> None:
    """Import installed plugins, then each of these files or modules. Each runs once."""
    _load_installed()
    for plugin in [plugins] if isinstance(plugins, str | os.PathLike) else plugins:
        _load(os.fspath(plugin))


def definitions() -> dict[str, Any]:
    """The classes and functions that the plugins define at their top level, by name."""
    return {
        name: item
        for module in tuple(_LOADED.values())
        for name, item in vars(module).items()
        if callable(item) and getattr(item, "__module__", None) == module.__name__
    }


@cache
def _load_installed() -> None:
    for reference in entry_points("irgraph.plugins").values():
        _load(reference.partition(":")[0].strip())


def _load(plugin: str) -> None:
    try:
        if Path(plugin).is_file():
            _LOADED[plugin] = _import_file(Path(plugin).resolve())
        elif plugin.endswith(".py") or os.sep in plugin:
            raise FileNotFoundError("there is no such file")
        else:
            _LOADED[plugin] = import_module(plugin)
    except Exception as error:
        raise UsageError(f"plugin {plugin} cannot be loaded: {exception_text(error)}") from error


def _import_file(path: Path) -> ModuleType:
    import hashlib

    # A name of its own, so that a user's passes.py or keras.py shadows nothing.
    name = f"irgraph_plugin_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise
    return sys.modules[name]
