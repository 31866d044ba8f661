"""Who is to blame for an exception in a frontend, and where in the model it happened."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb

from irgraph.errors import InternalError, IRError, IRGraphError, ModelError

_FROM_BAD_DATA = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@contextmanager
def blaming_the_model(problem: str, kind: type[IRGraphError] = ModelError) -> Iterator[None]:
    """For code that uses a file's settings unchecked, so that Python's complaints are about them.

    An attribute that is missing from one of our own objects is not the file's doing.
    """
    try:
        yield
    except _FROM_BAD_DATA as error:
        owner = error.obj if isinstance(error, AttributeError) else None
        if _is_ours(getattr(owner, "__name__", ""), type(owner).__module__) and _raised_here(error):
            raise
        raise kind(f"{problem}: {error!r}") from error


@contextmanager
def errors_at(place: object) -> Iterator[None]:
    """Start a `ModelError` with its file or layer, and own up to a crash. None is no place."""
    try:
        yield
    except (IRError, ModelError) as error:
        if place is None or re.match(rf"{re.escape(str(place))}(?!\w)", str(error)):
            raise
        raise ModelError(f"{place}: {error}") from error
    except (*_FROM_BAD_DATA, AssertionError, NameError) as error:
        if not _raised_here(error):
            raise
        raise InternalError(
            f"irgraph failed on {place or 'the model'} with {error!r}. This is a bug in irgraph; "
            "please report it with the traceback that --debug shows"
        ) from error


def _raised_here(error: Exception) -> bool:
    """False if it comes from a plugin, or from the user's own layer."""
    *_, (frame, _) = walk_tb(error.__traceback__)
    return _is_ours(frame.f_globals.get("__name__"))


def _is_ours(*modules: object) -> bool:
    return any(str(name).startswith("irgraph.") for name in modules)
