import os

import pytest
from hypothesis import settings

os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# With AVX-512 it turns to oneDNN, which rejects a softmax of six axes and some valid pools.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")

pytest.register_assert_rewrite("tests.support")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def cli(capsys):
    """Runs the command line, and gives its status, output and errors."""
    from irgraph.cli import main

    def run(*words):
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture(autouse=True)
def plain_messages():
    """Fails a test in which any error is made, caught or not, that has a Python repr in it."""
    from irgraph.errors import IRGraphError
    from tests.support.messages import python_repr_in

    faults = {}

    def check(error, *args):
        Exception.__init__(error, *args)
        if found := python_repr_in(str(error)):
            faults[found] = str(error)

    IRGraphError.__init__ = check
    yield
    del IRGraphError.__init__
    assert not faults


def pytest_addoption(parser):
    parser.addoption(
        "--forbid-skips",
        action="store_true",
        help="fail a skipped test, unless it needs the corpus and there is no shared folder",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _judge_skip(item.config, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _judge_skip(collector.config, (yield))


def _judge_skip(config, report):
    from tests.support import corpus

    if report.skipped and config.getoption("forbid_skips"):
        excused = "no corpus" in str(report.longrepr) and not corpus.ROOT.parent.exists()
        if not excused:
            report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report
