import errno
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from irgraph import OutputError
from irgraph.output import staged_file, staged_files


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / "notes").write_text("mine")
    return tmp_path


def write_both(folder, then=None):
    with staged_files(folder) as staging:
        (staging / "a").write_text("new")
        (staging / "b").write_text("new")
        if then:
            raise then


def test_files_arrive_and_others_are_left_alone(folder):
    write_both(folder)
    assert contents(folder) == {"a": "new", "b": "new", "notes": "mine"}


@pytest.mark.parametrize(
    ("failure", "reported"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "disk full"), OutputError)],
)
def test_a_failure_while_writing_changes_nothing(folder, failure, reported):
    for target in (folder, folder / "new" / "deeper"):
        with pytest.raises(reported):
            write_both(target, failure)
        assert contents(folder) == {"a": "old", "notes": "mine"}


@pytest.mark.parametrize("failing_move", range(3))
def test_an_interruption_between_two_files_is_rolled_back(folder, monkeypatch, failing_move):
    moves, real = iter(range(99)), Path.replace

    def replace(self, target):
        if next(moves) == failing_move:
            raise KeyboardInterrupt
        return real(self, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(KeyboardInterrupt):
        write_both(folder)
    assert contents(folder) == {"a": "old", "notes": "mine"}


def test_a_folder_is_not_replaced_by_a_file_nor_the_reverse(folder):
    (folder / "sub").mkdir()
    with pytest.raises(OutputError, match="it is a folder"), staged_file(folder / "sub") as path:
        path.write_text("new")
    with pytest.raises(OutputError, match="cannot write"):
        write_both(folder / "notes")
    assert (folder / "notes").read_text() == "mine"


def test_two_writers_never_mix_their_files(tmp_path):
    def write(text):
        for _ in range(150):
            with staged_files(tmp_path / "out") as staging:
                for name in "abc":
                    (staging / name).write_text(text)

    inode = (tmp_path / "out").mkdir() or (tmp_path / "out").stat().st_ino
    with ThreadPoolExecutor() as pool:
        list(pool.map(write, "12"))
    assert len(set(contents(tmp_path / "out").values())) == 1
    assert [path.stat().st_ino for path in tmp_path.iterdir()] == [inode]


WRITER = """
import pathlib, sys
from irgraph.output import _turn_at, staged_files
folder = pathlib.Path(sys.argv[1])
print(flush=True), input()
for _ in range(100):
    with staged_files(folder) as staging:
        for name in "abc":
            (staging / name).write_text(sys.argv[2])
    with _turn_at(folder):
        assert len({(folder / name).read_text() for name in "abc"}) == 1
"""


def test_two_processes_take_turns(tmp_path):
    def start(text):
        command = [sys.executable, "-c", WRITER, tmp_path / "out", text]
        return subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    with start("1") as one, start("2") as two:
        assert one.stdout.readline() == two.stdout.readline()
        for writer in (one, two):
            writer.stdin.write(b"\n")
    assert (one.returncode, two.returncode) == (0, 0)


@pytest.mark.parametrize("others", [{}, {"notes": "mine"}])
def test_no_moment_shows_old_and_new_files_together(tmp_path, monkeypatch, others):
    (folder := tmp_path / "out").mkdir()
    for name, text in {"a": "old", "b": "old", **others}.items():
        (folder / name).write_text(text)
    moments, real = [], Path.replace

    def replace(self, target):
        real(self, target)
        moments.append([path.read_text() for path in folder.glob("[ab]")])

    monkeypatch.setattr(Path, "replace", replace)
    write_both(folder)
    assert len(moments) == 4
    assert all(len(set(texts)) <= 1 for texts in moments)
    if not others and sys.platform == "linux":
        assert all(texts == ["new", "new"] for texts in moments)
