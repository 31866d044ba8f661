"""What the references on other frameworks share."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from irgraph.errors import RunError

_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;]*m")
_MAX_CAUSE = 300


@contextmanager
def failing_as_run_error(what: str) -> Iterator[None]:
    """A framework may raise anything. `verify` answers a `RunError` by falling back to the IR."""
    try:
        yield
    except RunError:
        raise
    except Exception as error:
        cause = " ".join(_TERMINAL_CODE.sub("", str(error)).split())[:_MAX_CAUSE]
        raise RunError(f"{what}: {type(error).__name__}: {cause}") from error
