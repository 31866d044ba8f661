"""Who is to blame for an exception in a frontend, and where in the model it happened."""

from __future__ import annotations

import re
from traceback import walk_tb

from irgraph.errors import (
    InternalError,
    IRError,
    IRGraphError,
    ModelError,
    exception_text,
    printable,
    shown,
    with_next_step,
)

_FROM_BAD_DATA = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_CRASHES = (*_FROM_BAD_DATA, AssertionError, NameError)
_CHECK_SIZES = "check the sizes that reach it, and any that are given with --input"
_SAVE_AGAIN = "if the framework opens the model, save it again or report this"


# These are entered for every node, where `contextmanager` would cost as much as the node.
class blaming_the_model:
    """For code that uses a file's settings unchecked, so that Python's complaints are about them.

    An attribute that is missing from one of our own objects is not the file's doing.
    """

    def __init__(self, problem: str, kind: type[IRGraphError] = ModelError) -> None:
        self._problem, self._kind = problem, kind

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        if error is None or not isinstance(error, _FROM_BAD_DATA):
            return
        owner = error.obj if isinstance(error, AttributeError) else None
        if _is_ours(getattr(owner, "__name__", ""), type(owner).__module__) and _raised_here(error):
            return
        advice = f"; {_SAVE_AGAIN}" * (self._kind is ModelError)
        raise self._kind(f"{self._problem}: {_in_words(error)}{advice}") from error


def _in_words(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"{shown(error.args[0]) if error.args else 'a key'} is missing or unknown"
    if isinstance(error, IndexError) and _raised_here(error):
        return "a list is too short, or an axis does not exist"
    if isinstance(error, AttributeError | TypeError) and _raised_here(error):
        return "a value is missing, or of the wrong kind"
    return str(error)


class errors_at:
    """Give a `ModelError` its file or layer and a next step, and own up to a crash.

    None is no place.
    """

    def __init__(self, place: object) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        place = self._place
        if isinstance(error, IRError | ModelError):
            step = _CHECK_SIZES if isinstance(error, IRError) else _SAVE_AGAIN
            message = with_next_step(error, step)
            if place is not None and not re.match(rf"{re.escape(printable(place))}(?!\w)", message):
                message = f"{place}: {message}"
            if message != str(error):
                raise ModelError(message) from error
        elif isinstance(error, _CRASHES) and _raised_here(error):
            raise InternalError(
                f"irgraph failed on {place or 'the model'} with {exception_text(error)}. This is "
                "a bug in irgraph; please report it with the traceback that --debug shows"
            ) from error


def _raised_here(error: Exception) -> bool:
    """False if it comes from a plugin, or from the user's own layer."""
    *_, (frame, _) = walk_tb(error.__traceback__)
    return _is_ours(frame.f_globals.get("__name__"))


def _is_ours(*modules: object) -> bool:
    return any(str(name).startswith("irgraph.") for name in modules)
