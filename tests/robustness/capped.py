"""Runs the command line in child processes under caps. Imports are paid for once, then forked."""

import ctypes
import gc
import itertools
import json
import os
import pkgutil
import resource
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib import import_module
from typing import NamedTuple

MEMORY_BYTES = 1 << 30
CPU_SECONDS = 20
PATIENCE_SECONDS = 120
"""On the clock, for a command that waits instead of computing."""
_CAPABILITIES_VERSION = 0x20080522
_NOT_PRELOADED = ("__main__", ".worker", ".pytorch.helpers")


class Outcome(NamedTuple):
    status: int
    """Negative for a signal, as when a cap is hit."""
    printed: str
    errors: str


@contextmanager
def capped_commands(**variables):
    """A function from words to an `Outcome`. Its keywords are those of `_impose`."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", **variables}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", __file__], env=environment, **pipes) as server:

        def run(*words, **conditions):
            server.stdin.write(json.dumps([list(map(str, words)), conditions]).encode() + b"\n")
            server.stdin.flush()
            return Outcome(*json.loads(server.stdout.readline()))

        yield run


def _serve():
    import irgraph
    from irgraph.cli import run_program

    for module in pkgutil.walk_packages(irgraph.__path__, "irgraph."):
        if not module.name.endswith(_NOT_PRELOADED):
            import_module(module.name)
    import_module("google.protobuf.text_format")
    gc.freeze()
    for line in sys.stdin:
        words, conditions = json.loads(line)
        with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as errors:
            if (child := os.fork()) == 0:
                os.dup2(printed.fileno(), 1)
                os.dup2(errors.fileno(), 2)
                _impose(**conditions)
                _exit_after(run_program, words)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            texts = (os.pread(file.fileno(), 1 << 16, 0) for file in (printed, errors))
            print(json.dumps([status, *(t.decode(errors="replace") for t in texts)]), flush=True)


def _exit_after(program, words):
    """Without tearing the interpreter down, which takes longer than most commands."""
    sys.argv[1:] = words
    try:
        program()
    except SystemExit as ended:
        sys.stdout.flush()
        os._exit(ended.code or 0)


def _impose(file_bytes=1 << 28, cpu_seconds=CPU_SECONDS, signal_at=None):
    caps = {
        resource.RLIMIT_DATA: MEMORY_BYTES,
        resource.RLIMIT_CPU: cpu_seconds,
        resource.RLIMIT_FSIZE: file_bytes,
        resource.RLIMIT_CORE: 0,
    }
    for kind, cap in caps.items():
        resource.setrlimit(kind, (cap, cap))
    signal.alarm(PATIENCE_SECONDS)
    _obey_permissions()
    if signal_at:
        _signal_while_writing(*signal_at)


def _obey_permissions():
    """Root ignores the modes of files, until it gives up its capabilities."""
    if os.geteuid() == 0:
        header, none = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, none) == 0


def _signal_while_writing(number, step):
    """Send a signal just before the folder, file or move with this index is made."""
    steps = itertools.count()

    def hook(event, arguments):
        writes = event in ("os.mkdir", "os.rename") or (event == "open" and arguments[1] == "w")
        if writes and ".irgraph-" in str(arguments[:2]) and next(steps) == step:
            signal.raise_signal(number)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.addaudithook(hook)


if __name__ == "__main__":
    _serve()
