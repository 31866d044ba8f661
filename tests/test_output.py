import errno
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
