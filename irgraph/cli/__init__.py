"""The command line: one module a command, with the flags that they share in `flags`."""

from __future__ import annotations

import errno
import gc
import io
import os
import signal
import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from irgraph.cli.terminal import show
from irgraph.errors import IRGraphError, UsageError, exception_text
from irgraph.version import __version__

# Each module has a function `command`, or a Typer `app` for a command with subcommands.
_COMMANDS = ("compile", "dump-ir", "verify", "inspect", "weights", "passes", "runtime")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"irgraph {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Show the traceback of an error. Goes anywhere.")
    ] = False,
) -> None:
    """Compile Keras, TensorFlow and MatConvNet models to Caffe2, ONNX and PyTorch."""


def build_app(only: str = "") -> typer.Typer:
    """The application. If `only` names a command, the others are not even imported."""
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name in () if only == "--version" else (only,) if only in _COMMANDS else _COMMANDS:
        module = import_module(f"irgraph.cli.{name.replace('-', '_')}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name)(module.command)
    return app


def run_program() -> None:
    """`main`, as a process of its own."""
    # Nearly all that a compilation allocates stays alive, so looking for cycles is wasted time.
    gc.set_threshold(200_000, 50, 100)
    # A name from a model may have characters that the locale lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Unwinding removes half-written files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        main()
    finally:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 when done, 1 when refused or failed, and 2 for wrong usage."""
    given = sys.argv[1:] if arguments is None else arguments
    words = [word for word in given if word != "--debug"]
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # Its log would bury the verdict of verify.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            build_app(words[0] if words else "")(words, prog_name="irgraph")
    except BrokenPipeError:
        # The reader, such as head, has seen enough. Keep Python from flushing into it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(0)
    except Exception as error:
        if "--debug" in given:
            raise
        show(f"error: {_explanation(error)}", sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    show(f"warning: {message}", sys.stderr)


def _explanation(error: Exception) -> str:
    if isinstance(error, IRGraphError):
        return str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory for this model"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"cannot write: {error.strerror}"
    return f"unexpected {exception_text(error)}; --debug shows where"
