"""Imports point one way: from the stages to the IR."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STAGES = ("irgraph.frontends", "irgraph.passes", "irgraph.backends")
DRIVER = ("irgraph.driver", "irgraph.loading", "irgraph.cli", "irgraph.verification")

FORBIDDEN = {
    "irgraph/ir": (*STAGES, *DRIVER, "irgraph.stages", "irgraph.registry"),
    "irgraph/ops": (*STAGES, *DRIVER, "irgraph.stages", "irgraph.registry"),
    "frontends": ("irgraph.backends", "irgraph.passes", *DRIVER),
    "passes": ("irgraph.frontends", "irgraph.backends", *DRIVER),
    "backends": ("irgraph.frontends", *DRIVER),
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_direction(folder):
    prefixes = tuple(f"{name}." for name in FORBIDDEN[folder])
    files = sorted((ROOT / folder).rglob("*.py"))
    assert files
    wrong = [(f, name) for f in files for name in imports_of(f) if f"{name}.".startswith(prefixes)]
    assert not wrong


def test_built_in_passes_use_only_the_public_api():
    modules = ["irgraph", "irgraph.ops", "irgraph.ir.axes", "irgraph.ir.dims"]
    public = {*modules, *(f"{m}.{name}" for m in modules for name in import_module(m).__all__)}
    used = {name for path in (ROOT / "passes").rglob("*.py") for name in imports_of(path)}
    ours = {name for name in used if name.startswith("irgraph") and ".passes." not in name}
    assert not ours - public
