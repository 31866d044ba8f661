"""The builds of Caffe2, and where their interpreters are."""

from __future__ import annotations

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from irgraph.errors import MissingDependencyError

INTERPRETER_VARIABLE = "IRGRAPH_CAFFE2_PYTHON"


@dataclass(frozen=True)
class Build:
    """A recipe for an environment that has Caffe2."""

    name: str
    command: str
    platforms: tuple[str, ...]
    conda_specs: tuple[str, ...]
    pip_specs: tuple[str, ...] = ()

    @property
    def prefix(self) -> Path:
        return cache_folder() / self.name

    @property
    def python(self) -> Path:
        return self.prefix / "bin" / "python"

    @property
    def receipt(self) -> Path:
        """Written last, so an environment without it was interrupted."""
        return self.prefix / "irgraph-installed"

    @property
    def is_installed(self) -> bool:
        return self.receipt.exists() and self.python.exists()


STANDARD = Build(
    "caffe2",
    "irgraph runtime install caffe2",
    platforms=("Linux x86_64", "Darwin x86_64", "Darwin arm64"),
    conda_specs=("python=3.9", "pytorch-cpu=1.10", "numpy<1.24", "protobuf", "future"),
)
IDEEP = Build(
    "caffe2-ideep",
    "irgraph runtime install caffe2 --engine ideep",
    platforms=("Linux x86_64",),
    conda_specs=("python=3.9", "pip"),
    pip_specs=("torch==1.10.2", "numpy<1.24", "protobuf<3.21", "future", "six"),
)


def cache_folder() -> Path:
    if chosen := os.environ.get("IRGRAPH_CACHE"):
        return Path(chosen).expanduser().absolute()
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual).absolute() / "irgraph"


def named_interpreter() -> tuple[str, ...] | None:
    """The command for the user's own interpreter, if the environment names one."""
    name = os.environ.get(INTERPRETER_VARIABLE)
    if not name:
        return None
    if (path := shutil.which(os.path.expanduser(name))) is None:
        raise MissingDependencyError(f"{INTERPRETER_VARIABLE} names {name}, which is no program")
    return path, "-E"  # This process's PYTHONPATH is for another version of Python.


def interpreter(build: Build) -> tuple[str, ...]:
    """The command for a Python that runs the nets of `build`. The IDEEP build runs every net."""
    if named := named_interpreter():
        return named
    for candidate in (build, IDEEP):
        if candidate.is_installed:
            return str(candidate.python), "-I"
    raise MissingDependencyError(
        f"running this net needs the Caffe2 runtime: run `{build.command}`, "
        f"or set {INTERPRETER_VARIABLE} to a Python that has Caffe2"
    )
