"""Importing and running Keras and TensorFlow themselves."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from irgraph.errors import IRGraphError, RunError

_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;]*m")
_MAX_CAUSE = 400
_RATES = ("rate", "stddev", "dropout", "recurrent_dropout", "_dropout")


def import_framework(name: str) -> Any:
    """Keras or TensorFlow. If it is not loaded yet, its results will not depend on the CPU."""
    # With AVX-512 it turns to oneDNN, which rejects a softmax of six axes and some valid pools.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    return import_module(name)


def has_noise(layer: Any) -> bool:
    """Whether one of Keras's own live layers drops values or adds noise in training."""
    return any(isinstance(rate := getattr(layer, key, 0), float) and rate for key in _RATES)


@contextmanager
def running_foreign_code(what: str, kind: type[IRGraphError] = RunError) -> Iterator[None]:
    """A framework, or the user's code on it, may raise anything. That becomes a `kind`."""
    try:
        yield
    except Exception as error:
        # `verify` falls back to the IR on a RunError, and so wants one for our own errors too.
        if isinstance(error, RunError if kind is RunError else IRGraphError):
            raise
        cause = " ".join(_TERMINAL_CODE.sub("", str(error)).split())[:_MAX_CAUSE]
        raise kind(f"{what}: {type(error).__name__}: {cause}") from error
