"""Dataclasses and cached attributes that cost little when a program starts."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, dataclass_transform, overload

T = TypeVar("T")
_ClassT = TypeVar("_ClassT", bound=type)

_GENERATED = ("__init__", "__dataclass_fields__", "__dataclass_params__")
_MAKING = threading.RLock()


@overload
def record(cls: _ClassT, /) -> _ClassT: ...
@overload
def record(*, kw_only: bool = False) -> Callable[[_ClassT], _ClassT]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def record(cls: type | None = None, /, **options: bool) -> Any:
    """`dataclass(frozen=True)`, applied when the class is first used.

    Making a dataclass compiles six methods, and most compilations use few of our classes.
    """

    def postpone(cls: type) -> type:
        for name in _GENERATED:
            setattr(cls, name, _Postponed(cls, name, options))
        return cls

    return postpone if cls is None else postpone(cls)


class _Postponed:
    """Stands for something that `dataclass` would have added to a class."""

    def __init__(self, cls: type, name: str, options: dict[str, bool]) -> None:
        self._class, self._name, self._options = cls, name, options

    def __get__(self, instance: object, owner: type) -> Any:
        with _MAKING:
            if vars(self._class)[self._name] is self:
                _complete(self._class, self._options)
        return getattr(owner if instance is None else instance, self._name)


def _complete(cls: type, options: dict[str, bool]) -> None:
    """The postponed `__init__` stays until last, so that other threads wait for it.

    `dataclass` would not replace it, so the real one is made for a twin with the same fields.
    """
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` asks for the signature.
    dataclasses.dataclass(cls, frozen=True, init=False, **options)
    names = ("__dataclass_fields__", "__dataclass_params__", "__post_init__")
    base = type("Fields", (), {name: getattr(cls, name) for name in names if hasattr(cls, name)})
    twin = type(cls.__name__, (base,), {"__doc__": cls.__doc__, "__module__": cls.__module__})
    dataclasses.dataclass(twin, frozen=True, eq=False, repr=False)
    setattr(cls, "__init__", vars(twin)["__init__"])  # noqa: B010


class cached(Generic[T]):
    """`functools.cached_property` without the lock that it takes in Python 3.11."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        self._function = function
        self.__doc__ = function.__doc__

    def __get__(self, instance: Any, owner: type) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._function.__name__] = self._function(instance)
        return value
