"""Imports point one way. Those for typing and those inside functions count too."""

import ast
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import networkx
import pytest

ROOT = Path(__file__).parents[1]
STAGES = ("frontends", "passes", "backends")

LAYERS = [
    "errors activity version dependencies records entry_points",
    "ir",
    "ops formats",
    "transform output",
    "formulas text",
    "options stages registry plugins pipelines",
    "passes frontends",
    "backends",
    "loading",
    "verification",
    "driver",
    "porting dump testing",
    "cli __main__",
]
"""The parts of `irgraph`. Each may import those on its own line and on the lines before it."""

UPWARDS = {
    ("ir.op", "transform.builder"): "a composite op is typed and evaluated by its decomposition",
    ("ops", "transform.builder"): "for typing only: `decompose` is handed a builder",
    ("ir.graph", "text.printer"): "`str(graph)`",
    ("stages", "passes"): "the default of `Backend.pipeline`",
}
NEIGHBOURS = {
    ("frontends.keras", "frontends.tensorflow"),  # It traces live layers.
    ("frontends.tflite", "frontends.tensorflow"),  # A Flex operator is a node of TensorFlow's.
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def sources():
    for folder in ("irgraph", *STAGES):
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT).with_suffix("").parts
            if folder in STAGES or parts[1] not in (*STAGES, "__init__"):
                yield ".".join(parts).removeprefix("irgraph.").removesuffix(".__init__"), path


def within(module, package):
    return f"{module}.".startswith(f"{package}.")


@pytest.fixture(scope="module")
def edges():
    """From each module to those that it imports. A public name counts where it is defined."""
    modules, front_door = dict(sources()), import_module("irgraph")

    def defining(name):
        if name not in modules and name in front_door.__all__:
            name = getattr(getattr(front_door, name), "__module__", "").removeprefix("irgraph.")
        while name and name not in modules:
            name = name.rpartition(".")[0]
        return name

    found = {
        (module, defining(name.removeprefix("irgraph.")))
        for module, path in modules.items()
        for name in imports_of(path)
        if name.startswith("irgraph.")
    }
    allowed = {e for e in found for pair in UPWARDS if all(map(within, e, pair))}
    return {edge for edge in found - allowed if edge[1]}


def test_layers(edges):
    height = {part: index for index, line in enumerate(LAYERS) for part in line.split()}
    assert not {e for e in edges if height[e[0].split(".")[0]] < height[e[1].split(".")[0]]}


def test_no_folders_import_each_other(edges):
    def folder(module):
        is_package = (ROOT / "irgraph" / module.replace(".", "/")).is_dir()
        return module if is_package else module.rpartition(".")[0] or module

    pairs = {tuple(map(folder, edge)) for edge in edges}
    # A folder's own files gather its subfolders, and may hold what those share.
    graph = networkx.DiGraph((a, b) for a, b in pairs if not (within(a, b) or within(b, a)))
    assert not list(networkx.simple_cycles(graph))


@pytest.mark.parametrize("stage", ["frontends", "backends"])
def test_stages_share_only_through_common(edges, stage):
    def owner(module):
        return ".".join(module.split(".")[:2])

    pairs = {(owner(a), owner(b)) for a, b in edges if within(a, stage) and within(b, stage)}
    assert {(a, b) for a, b in pairs if b not in (a, f"{stage}.common")} <= NEIGHBOURS
    assert not any(within(a, "frontends") and within(b, "passes") for a, b in edges)


def test_built_in_passes_use_only_the_public_api():
    modules = ["irgraph", "irgraph.ops", "irgraph.ir.axes", "irgraph.ir.dims"]
    public = {*modules, *(f"{m}.{name}" for m in modules for name in import_module(m).__all__)}
    used = {name for path in (ROOT / "passes").rglob("*.py") for name in imports_of(path)}
    ours = {name for name in used if name.startswith("irgraph") and ".passes." not in name}
    assert not ours - public


def loaded_by(*words):
    script = "import sys, irgraph.cli\ntry: irgraph.cli.main()\nfinally: print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


def test_the_version_loads_no_numpy():
    assert "numpy" not in loaded_by("--version")


def test_a_compilation_loads_only_its_own_stages(tmp_path):
    model = ROOT / "examples" / "demo" / "shapes.keras"
    loaded = loaded_by("compile", model, "--target", "onnx", "-o", tmp_path / "model.onnx")
    ours = ("backends.caffe2", "backends.pytorch", "frontends.tensorflow", "text.parser", "porting")
    slow = {"onnx", "google.protobuf", "networkx", "rich", "pydantic", "importlib.metadata"}
    assert not loaded & {*slow, *(f"irgraph.{name}" for name in ours)}


def test_text_is_parsed_as_a_programs_first_call():
    script = "import irgraph; print(*irgraph.parse('graph(%x: f32[2]) { %y = exp(%x) return %y }'))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.startswith("exp -> f32[2]"), done.stderr
