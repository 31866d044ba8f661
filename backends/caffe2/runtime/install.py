"""Setting up a build of Caffe2 in the user's cache folder."""

from __future__ import annotations

import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from irgraph.backends.caffe2.runtime import builds, conda
from irgraph.backends.caffe2.runtime.builds import INTERPRETER_VARIABLE, Build
from irgraph.backends.caffe2.runtime.client import Worker
from irgraph.errors import MissingDependencyError, OutputError, RunError


def install(build: Build, report: Callable[[str], object]) -> None:
    """Make `build` ready to run nets. An interrupted installation starts again."""
    if named := builds.named_interpreter():
        _check(named, build)
        report(f"Using the Caffe2 of {named[0]}, which {INTERPRETER_VARIABLE} names")
        return
    if not build.is_installed:
        _require_platform(build)
        try:
            with _locked(build.prefix.with_suffix(".lock"), report) as lock:
                if not build.is_installed:
                    _Installation(build, report, lock).run()
        except OSError as error:
            raise OutputError(
                f"cannot install Caffe2 in {build.prefix}: {error.strerror or error}; "
                "IRGRAPH_CACHE chooses another folder"
            ) from error
    report(f"Caffe2 is ready in {build.prefix}")


def _require_platform(build: Build) -> None:
    here = f"{platform.system()} {platform.machine()}"
    if here not in build.platforms:
        raise MissingDependencyError(
            f"there is no {build.name} build for {here}, only for {', '.join(build.platforms)}. "
            f"Compiling works without it; to run nets, set {INTERPRETER_VARIABLE} to a Python "
            "that has Caffe2"
        )


@contextmanager
def _locked(path: Path, report: Callable[[str], object]) -> Iterator[int]:
    """A lock that the system releases when the last process with its descriptor ends."""
    import fcntl

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            report("Waiting for another installation to finish")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def _check(command: Sequence[str], build: Build) -> None:
    worker = Worker(command)
    try:
        has_ideep = worker.has_ideep()
    except RunError as error:
        raise MissingDependencyError(f"{command[0]} cannot run Caffe2: {error}") from error
    finally:
        worker.stop()
    if build is builds.IDEEP and not has_ideep:
        raise MissingDependencyError(f"the Caffe2 of {command[0]} was built without IDEEP")


@dataclass(frozen=True)
class _Installation:
    build: Build
    report: Callable[[str], object]
    lock: int

    def run(self) -> None:
        build = self.build
        # An environment holds its own path, so it cannot be made elsewhere and moved in.
        build.receipt.unlink(missing_ok=True)
        if build.prefix.exists():
            shutil.rmtree(build.prefix)
        create = [sys.executable, conda.__file__, str(build.prefix), *build.conda_specs]
        self._step("Fetching packages from conda-forge", create, self._rattler_environment())
        python = [str(build.python), "-I"]
        if build.pip_specs:
            pip = [*python, "-m", "pip", "install", "--no-warn-script-location", "--no-cache-dir"]
            self._step("Fetching PyTorch 1.10 with pip", [*pip, *build.pip_specs])
        self.report("Checking that Caffe2 starts")
        _check(python, build)
        build.receipt.touch()

    def _rattler_environment(self) -> Mapping[str, str]:
        """Where py-rattler can be imported. It is fetched, if need be, into the cache alone."""
        if importlib.util.find_spec("rattler"):
            return os.environ
        folder = str(self.build.prefix / "installer")
        pip = [sys.executable, "-m", "pip", "install", "--target", folder, "py-rattler"]
        self._step("Fetching the installer (pip install py-rattler)", pip)
        return {**os.environ, "PYTHONPATH": folder}

    def _step(
        self, title: str, command: Sequence[str], environment: Mapping[str, str] | None = None
    ) -> None:
        self.report(title)
        # The step shares the lock, in case it outlives this process.
        if subprocess.run(command, env=environment, pass_fds=[self.lock]).returncode:
            raise MissingDependencyError(
                f"Caffe2 was not installed, because this step failed: {title}. The cause is "
                f"printed above; `{self.build.command}` can be run again"
            )
