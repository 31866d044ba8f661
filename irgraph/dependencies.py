"""Importing the packages that only some features need."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from irgraph.errors import MissingDependencyError


def require(module: str, purpose: str, package: str = "") -> Any:
    """The module, or an error that gives its install command. `purpose` starts the sentence."""
    try:
        return import_module(module)
    except ImportError as error:
        name = package or module.partition(".")[0]
        if isinstance(error, ModuleNotFoundError) and error.name == module.partition(".")[0]:
            raise MissingDependencyError(f"{purpose} needs {name}: pip install {name}") from error
        raise MissingDependencyError(
            f"{purpose} needs {name}, which fails to import ({error}): pip install -U {name}"
        ) from error
