"""The worker process and the installer. Installations use a stand-in for the download."""

import gc
import os
import platform
import shlex
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import irgraph
from irgraph import Builder, DType, Graph, TensorType, ops
from irgraph.backends.caffe2.runtime import builds, client, conda
from irgraph.backends.caffe2.runtime.install import install
from irgraph.cli import main

DOWNLOAD = """
import os, pathlib, sys
here, prefix = pathlib.Path(__file__).parent, pathlib.Path(sys.argv[1])
with open(here / "attempts", "a") as log:
    log.write("x")
(prefix / "bin").mkdir(parents=True)
os.symlink(here / "python", prefix / "bin" / "python")
sys.exit((here / "offline").exists())
"""


def lookup(offset=0):
    """A net that gives offset + i, and fails for i above 3."""
    graph = Graph()
    b, index = Builder(graph), graph.add_input("i", TensorType(DType.I64, ()))
    graph.set_outputs({"y": b.emit(ops.Gather(b.constant(np.arange(4) + offset), index))})
    return irgraph.compile(graph, "caffe2")


def shell_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def python(tmp_path):
    """The real Caffe2 behind a script that notes its process number."""
    real = shlex.join(builds.interpreter(builds.STANDARD))
    note = shlex.quote(str(tmp_path / "pid"))
    return shell_script(tmp_path / "python", f'echo $$ > {note}\nexec {real} "$@"')


@pytest.fixture
def empty_cache(python, tmp_path, monkeypatch):
    monkeypatch.setenv("IRGRAPH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv(builds.INTERPRETER_VARIABLE, raising=False)
    monkeypatch.setattr(conda, "__file__", str(tmp_path / "download.py"))
    (tmp_path / "download.py").write_text(DOWNLOAD)
    return tmp_path


def test_threads_share_a_worker():
    results = [lookup(10 * offset) for offset in range(4)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda n: results[n % 4].run(n % 3)[0], range(96))
    assert list(answers) == [10 * (n % 4) + n % 3 for n in range(96)]


def test_dropped_nets_are_released():
    worker = client.shared_worker(builds.interpreter(builds.STANDARD))
    gc.collect()
    before = worker.loaded_nets()
    result = lookup()
    assert [result.run(i)[0] for i in (1, 2)] == [1, 2]
    assert worker.loaded_nets() == before + 1
    del result
    gc.collect()
    assert worker.loaded_nets() == before


def test_failing_operator_is_an_error_and_the_net_runs_again():
    result = lookup()
    with pytest.raises(irgraph.RunError, match=r"Caffe2 failed: .*out of DATA bounds"):
        result.run(9)
    assert result.run(3) == [3]


def test_hung_worker_is_replaced(python, tmp_path, monkeypatch):
    monkeypatch.setenv(builds.INTERPRETER_VARIABLE, python)
    result = lookup()
    assert result.run(1) == [1]
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setenv(client.TIMEOUT_VARIABLE, "0.2")
        with pytest.raises(irgraph.RunError, match=r"no answer in 0\.2 s"):
            result.run(2)
    assert result.run(2) == [2]
    client.shared_worker(builds.interpreter(builds.STANDARD)).stop()


def test_crash_is_an_error_with_the_last_words(tmp_path, monkeypatch):
    script = shell_script(tmp_path / "crash", "read request; echo out of luck >&2; kill -SEGV $$")
    monkeypatch.setenv(builds.INTERPRETER_VARIABLE, script)
    with pytest.raises(irgraph.RunError, match="status -11\n  out of luck"):
        lookup().run(1)


def test_missing_runtime_names_its_command(empty_cache):
    with pytest.raises(irgraph.MissingDependencyError, match="`irgraph runtime install caffe2`"):
        lookup().run(1)


def test_interrupted_installation_is_redone_once(empty_cache, capsys):
    (empty_cache / "offline").touch()
    with pytest.raises(irgraph.MissingDependencyError, match="can be run again"):
        install(builds.STANDARD, print)
    assert builds.STANDARD.python.exists()
    assert not builds.STANDARD.is_installed
    (empty_cache / "offline").unlink()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(install, [builds.STANDARD] * 3, [print] * 3))
    capsys.readouterr()
    with pytest.raises(SystemExit, match="0"):
        main(["runtime", "install", "caffe2"])
    assert capsys.readouterr().out == f"Caffe2 is ready in {builds.STANDARD.prefix}\n"
    assert (empty_cache / "attempts").read_text() == "xx"


def test_platform_without_a_build(empty_cache, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(irgraph.MissingDependencyError, match=r"no caffe2 build for \w+ riscv64"):
        install(builds.STANDARD, print)
    assert not (empty_cache / "cache").exists()


def test_cache_that_cannot_be_written(empty_cache):
    (empty_cache / "cache").touch()
    with pytest.raises(irgraph.OutputError, match="IRGRAPH_CACHE"):
        install(builds.STANDARD, print)


@pytest.mark.parametrize(
    ("name", "message"),
    [(sys.executable, "No module named 'caffe2'"), ("no-such-python", "which is no program")],
    ids=["without caffe2", "missing"],
)
def test_named_interpreter_is_checked(name, message, monkeypatch):
    monkeypatch.setenv(builds.INTERPRETER_VARIABLE, name)
    with pytest.raises(irgraph.MissingDependencyError, match=message):
        install(builds.STANDARD, print)
