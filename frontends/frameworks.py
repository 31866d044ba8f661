"""What the references on other frameworks share."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from irgraph.errors import RunError

_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;]*m")
_MAX_CAUSE = 300


def import_framework(name: str) -> Any:
    """Keras or TensorFlow. If it is not loaded yet, its results will not depend on the CPU."""
    # With AVX-512 it turns to oneDNN, which rejects a softmax of six axes and some valid pools.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    return import_module(name)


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
