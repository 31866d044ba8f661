"""Frontends, passes and backends by name. Each is imported when it is first asked for."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, Generic, TypeVar

from irgraph.entry_points import entry_points
from irgraph.errors import UsageError, did_you_mean
from irgraph.stages import Backend, Frontend
from irgraph.transform.rewriting import Pass

T = TypeVar("T")


class Registry(Generic[T]):
    """Looks a name up among what was registered, what is built in, and entry points, in turn.

    `group` names both the built-in package, whose `BUILT_IN` maps names to "module:attribute",
    and the entry-point group, which does the same for installed plugins.
    """

    def __init__(self, kind: str, group: str) -> None:
        self._kind = kind
        self._group = group
        self._registered: dict[str, T] = {}

    def register(self, name: str, stage: T) -> None:
        self._registered[name] = stage

    def names(self) -> Iterator[str]:
        """Every name. Installed packages are searched only if the caller reads that far."""
        first = dict.fromkeys([*self._registered, *self._built_in()])
        yield from first
        yield from (name for name in entry_points(self._group) if name not in first)

    def __getitem__(self, name: str) -> T:
        if name in self._registered:
            return self._registered[name]
        reference = self._built_in().get(name) or entry_points(self._group).get(name)
        if reference is None:
            known = list(self.names())
            hint = did_you_mean(name, known, f"choose from {', '.join(known)}")
            raise UsageError(f"there is no {self._kind} {name!r}; {hint}")
        try:
            stage: T = pkgutil.resolve_name(reference)
        except (ImportError, AttributeError) as error:
            raise UsageError(f"the {self._kind} {name} cannot be loaded: {error}") from error
        return stage

    def _built_in(self) -> dict[str, str]:
        table: dict[str, str] = import_module(self._group).BUILT_IN
        return table


FRONTENDS: Registry[type[Frontend]] = Registry("frontend", "irgraph.frontends")
PASSES: Registry[Pass | Callable[..., Pass]] = Registry("pass", "irgraph.passes")
BACKENDS: Registry[type[Backend]] = Registry("target", "irgraph.backends")

_PassT = TypeVar("_PassT", bound=Pass | type[Pass])
_ClassT = TypeVar("_ClassT", bound=type[Any])


def register_pass(stage: _PassT) -> _PassT:
    """Make a rule or a pass class available to pipelines, under its name."""
    PASSES.register(stage.name if isinstance(stage, Pass) else stage.default_name(), stage)
    return stage


def register_frontend(name: str) -> Callable[[_ClassT], _ClassT]:
    """Decorates a `Frontend` class. It is asked before the built-in ones."""
    return _registering(FRONTENDS, name)


def register_backend(name: str) -> Callable[[_ClassT], _ClassT]:
    """Decorates a `Backend` class, which becomes the target `name`."""
    return _registering(BACKENDS, name)


def _registering(registry: Registry[Any], name: str) -> Callable[[_ClassT], _ClassT]:
    def register(stage: _ClassT) -> _ClassT:
        registry.register(name, stage)
        return stage

    return register
