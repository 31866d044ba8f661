"""Running nets in a worker process, which is started once and shared."""

from __future__ import annotations

import atexit
import itertools
import os
import re
import subprocess
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from irgraph.backends.caffe2.runtime import worker
from irgraph.errors import RunError, UsageError
from irgraph.formats.protobuf_writer import Message
from irgraph.ir.types import Array

TIMEOUT_VARIABLE = "IRGRAPH_CAFFE2_TIMEOUT"
_DEFAULT_TIMEOUT_SECONDS = 600
_QUOTED_LOG_LINES = 5


class Worker:
    """Runs nets, one at a time, in a process that is replaced whenever it is lost."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._lock = threading.Lock()
        self._process: _Process | None = None

    def run(self, init_net: Message, predict_net: Message, inputs: Sequence[Array]) -> list[Array]:
        """The outputs. The nets stay loaded for as long as `predict_net` is alive."""
        with self._lock:
            return self._running().run(init_net, predict_net, inputs)

    def has_ideep(self) -> bool:
        return bool(self._describe()["ideep"])

    def loaded_nets(self) -> int:
        return int(self._describe()["nets"])

    def stop(self) -> None:
        if self._process is not None:
            self._process.stop()

    def _describe(self) -> dict[str, Any]:
        with self._lock:
            return self._running().ask({"action": "describe"})[0]

    def _running(self) -> _Process:
        if self._process is None or not self._process.is_alive:
            self.stop()
            self._process = _Process(self._command)
        return self._process


_SHARED: dict[tuple[int, tuple[str, ...]], Worker] = {}


def shared_worker(command: Sequence[str]) -> Worker:
    """This process's worker for an interpreter. A forked child gets its own."""
    return _SHARED.setdefault((os.getpid(), tuple(command)), Worker(command))


@atexit.register
def _stop_shared_workers() -> None:
    for (owner, _), each in list(_SHARED.items()):
        if owner == os.getpid():
            each.stop()


class _Process:
    def __init__(self, command: Sequence[str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed by stop)
        try:
            self._child = subprocess.Popen(
                [*command, worker.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=worker_environment(),
            )
        except OSError as error:
            self._log.close()
            raise RunError(f"cannot start {command[0]}: {error.strerror}") from error
        self._requests = cast(IO[bytes], self._child.stdin)
        self._replies = cast(IO[bytes], self._child.stdout)
        self._loaded: weakref.WeakKeyDictionary[Message, int] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count()
        # Filled by the garbage collector, which can run at any point and so must take no lock.
        self._dropped: deque[int] = deque()
        self._timed_out = False

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def run(self, init_net: Message, predict_net: Message, inputs: Sequence[Array]) -> list[Array]:
        if predict_net not in self._loaded:
            number = next(self._numbers)
            nets = [(net.size, net.chunks()) for net in (init_net, predict_net)]
            self.ask({"action": "load", "net": number}, nets)
            self._loaded[predict_net] = number
            weakref.finalize(predict_net, self._dropped.append, number)
        header, parts = worker.pack(inputs)
        request = {"action": "run", "net": self._loaded[predict_net], **header}
        return worker.unpack(*self.ask(request, parts))

    def ask(
        self, request: dict[str, Any], parts: Sequence[worker.Part] = ()
    ) -> tuple[dict[str, Any], list[bytes]]:
        watchdog = threading.Timer(_timeout(), self._time_out)
        watchdog.daemon = True
        release = [self._dropped.popleft() for _ in range(len(self._dropped))]
        try:
            watchdog.start()
            worker.send(self._requests, {**request, "release": release}, parts)
            reply, data = worker.receive(self._replies)
        except (EOFError, BrokenPipeError, ValueError) as error:
            cause = self._cause_of_loss()
            self.stop()
            raise RunError(cause) from error
        except BaseException:
            self.stop()  # Half a message is left in the pipes.
            raise
        finally:
            watchdog.cancel()
        if "error" in reply:
            raise RunError(f"Caffe2 failed: {_summary(reply['error'])}")
        return reply, data

    def stop(self) -> None:
        self._child.kill()
        self._child.wait()
        for stream in (self._requests, self._replies, self._log):
            with suppress(OSError):
                stream.close()

    def _time_out(self) -> None:
        self._timed_out = True
        self._child.kill()

    def _cause_of_loss(self) -> str:
        if self._timed_out:
            return (
                f"Caffe2 gave no answer in {_timeout():g} s, and was stopped; "
                f"{TIMEOUT_VARIABLE} sets the limit"
            )
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout=2)
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()[-_QUOTED_LOG_LINES:]
        return "\n  ".join([f"the Caffe2 process ended with status {self._child.poll()}", *lines])


def worker_environment() -> dict[str, str]:
    """This process's environment, with MKL's AVX2 kernels switched on for AMD processors."""
    environment = dict(os.environ)
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        if {"AuthenticAMD", "avx2"} <= set(file.read(8192).split()):
            environment.setdefault("MKL_DEBUG_CPU_TYPE", "5")
    return environment


def _timeout() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or _DEFAULT_TIMEOUT_SECONDS
    with suppress(ValueError):
        if float(text) > 0:
            return min(float(text), threading.TIMEOUT_MAX)
    raise UsageError(f"{TIMEOUT_VARIABLE} is a positive number of seconds, not {text!r}")


def _summary(error: str) -> str:
    """An error of Caffe2's on one line, without its native stack trace."""
    return " ".join(re.sub(r"(?m)^frame #.*$", "", error).split())
