"""The real ChainerCV, which needs Python 3.9, in an environment beside Caffe2's."""

import shutil
import subprocess
import sys

from filelock import FileLock

from irgraph.backends.caffe2.runtime import builds, conda

CHAINER = builds.Build(
    "chainer",
    command="pytest tests/porting",
    platforms=(),
    conda_specs=("python=3.9", "pip", "numpy<1.24", "setuptools<70", "wheel", "pillow"),
    pip_specs=("chainer==7.8.1", "chainercv==0.13.1"),
)


def interpreter():
    """The command for a Python that has ChainerCV. The first call installs it."""
    python = [str(CHAINER.python), "-I"]
    builds.cache_folder().mkdir(parents=True, exist_ok=True)
    with FileLock(CHAINER.prefix.with_suffix(".lock")):
        if not CHAINER.is_installed:
            shutil.rmtree(CHAINER.prefix, ignore_errors=True)
            create = [sys.executable, conda.__file__, CHAINER.prefix, *CHAINER.conda_specs]
            subprocess.run(create, check=True)
            # One at a time, and in this environment: ChainerCV's build imports NumPy.
            for spec in CHAINER.pip_specs:
                subprocess.run(
                    [*python, "-m", "pip", "install", "--no-build-isolation", spec], check=True
                )
            subprocess.run([*python, "-c", "import chainercv"], check=True)
            CHAINER.receipt.touch()
    return python
