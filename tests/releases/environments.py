"""Real releases of Keras, each installed on first use."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from irgraph.backends.caffe2.runtime import conda

HOME = Path(os.environ.get("IRGRAPH_RELEASES", "build/releases")).absolute()

_OLD_TENSORFLOWS = {
    "1.15": "tensorflow==1.15.5 gast==0.2.2",
    "2.1": "tensorflow-cpu==2.1.4 gast==0.2.2",
    "2.3": "tensorflow-cpu==2.3.4 gast==0.3.3",
    "2.8": "tensorflow-cpu==2.8.4 gast==0.4.0 keras==2.8.0 numpy==1.21.6",
}
# What they need to run, as it was in their day.
_OLD_PACKAGES = """absl-py==0.15.0 astor==0.8.1 astunparse==1.6.3 flatbuffers==1.12 h5py==2.10.0
google-pasta==0.2.0 keras-applications==1.0.8 keras-preprocessing==1.1.2 numpy==1.18.5
opt-einsum==3.3.0 protobuf==3.19.6 pyyaml==5.4.1 scipy==1.4.1 six==1.16.0 termcolor==2.0.1
typing-extensions==3.10.0.2 wrapt==1.14.1"""
_KERAS3 = """3.0.5 3.1.1 3.2.1 3.3.3 3.4.1 3.5.0 3.6.0 3.7.0 3.8.0 3.9.2 3.10.0 3.11.3 3.12.0 3.13.2
3.14.1 3.15.0 3.16.0"""


class Release(NamedTuple):
    module: str
    tensorflow: str = ""
    """One that needs Python 3.7; otherwise that of this environment is used."""
    keras: str = ""
    """The version to install on top of it."""

    def command(self):
        """The interpreter, and the environment to run it in."""
        python = _old_python(self.tensorflow) if self.tensorflow else sys.executable
        overlay = HOME / f"keras-{self.keras}"
        if self.keras and not overlay.exists():
            needs = ["dm-tree==0.1.8"] if self.keras.startswith("3.0.") else []
            _pip(python, "--target", overlay, f"keras=={self.keras}", *needs)
        quiet = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0", "OMP_NUM_THREADS": "1"}
        return python, os.environ | quiet | {"PYTHONPATH": str(overlay) if self.keras else ""}


RELEASES = {
    **{f"keras-{v}": Release("keras", "1.15", v) for v in ("2.1.6", "2.2.4", "2.3.1")},
    **{f"tf.keras-{v}": Release("tensorflow.keras", v) for v in _OLD_TENSORFLOWS},
    "tf_keras": Release("tf_keras"),
    **{f"keras-{v}": Release("keras", keras=v) for v in _KERAS3.split()},
}


def _old_python(tensorflow):
    base, prefix = HOME / "python-3.7", HOME / f"tensorflow-{tensorflow}"
    if not (base / "bin" / "python").exists():
        subprocess.run([sys.executable, "-P", conda.__file__, base, "python=3.7"], check=True)
    python, done = prefix / "bin" / "python", prefix / "installed"
    if not done.exists():
        subprocess.run([base / "bin" / "python", "-m", "venv", prefix], check=True)
        _pip(python, *_OLD_PACKAGES.split())
        _pip(python, *_OLD_TENSORFLOWS[tensorflow].split())
        done.touch()
    return python


def _pip(python, *arguments):
    flags = ["--quiet", "--no-compile", "--no-deps"]
    subprocess.run([python, "-m", "pip", "install", *flags, *arguments], check=True)
