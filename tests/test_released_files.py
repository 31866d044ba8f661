"""Files that released versions wrote, with Keras's outputs for them. Never write these again."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

from irgraph.porting.weights.rules_file import read_rules
from tests.support.numerics import check_targets

FOLDER = Path(__file__).parent / "fixtures" / "released"


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ir")), ids=lambda path: path.name)
def test_ir_files_compile(path):
    recorded = np.load(path.with_suffix(".npz"))
    check_targets(path, [([recorded["x"]], [recorded["y"]])])


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.toml")), ids=lambda path: path.name)
def test_rules_files_keep_their_rules(path):
    rules = read_rules(path)
    kept = [*rules.skips, *rules.reorders, *rules.selects, *rules.renames]
    written = tomllib.loads(path.read_text()).values()
    assert len(kept) == sum(len(entry) for entry in written if isinstance(entry, list)) > 0
