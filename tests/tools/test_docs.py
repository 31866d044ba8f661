"""The manual's examples work as written. Run this file to bring the table of ops up to date."""

import dataclasses
import inspect
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import pytest

import irgraph
from irgraph import ops
from irgraph.ir.op import OPS
from irgraph.text.printer import plain_attribute
from irgraph.text.syntax import field_types, is_tuple

ROOT = Path(__file__).resolve().parents[2]
IR_PAGE = ROOT / "docs" / "ir.md"
MARK = "<!-- ops -->\n"
RUNNABLE = (
    *("../README.md", "api.md", "cli.md", "caffe2.md", "onnx.md", "pytorch.md", "porting.md"),
    *("control-flow.md", "debugging.md", "writing-a-pass.md", "ir.md"),
)
"""The pages whose examples need only the demo model. Others are run with their converters."""


def blocks(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def pattern_of(line):
    """Figures and spacing may differ from the page's."""
    escaped = re.escape(re.sub(r"\d[\d.,]*(e-\d+)?", "0", " ".join(line.split())))
    return escaped.replace("0", r"[\d.,e+-]+").replace(r"\ ", " +").replace(r"\.\.\.", ".*")


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples" / "demo" / "shapes.keras", tmp_path / "model.keras")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    known = set(OPS)
    yield tmp_path
    for name in set(OPS) - known:
        del OPS[name]


@pytest.mark.parametrize("page", RUNNABLE)
def test_the_code_on_a_page_runs(page, workspace, cli):
    namespace, output = {"__name__": __name__}, ""
    for language, code in blocks(page):
        if language == "python" and (file := re.match(r"# (\w+\.py)\n", code)):
            (workspace / file[1]).write_text(code)
        elif language == "python":
            exec(compile(code, page, "exec"), namespace)
        elif language == "ir":
            irgraph.check_graph(irgraph.parse(code))
        elif language == "sh":
            for line in code.splitlines():
                status, out, err = cli(*shlex.split(line, comments=True)[1:])
                assert status == line.endswith("# fails"), err
                output = out + err
        elif language == "text":
            for line in code.splitlines():
                assert re.search(pattern_of(line), output), output


def test_the_first_example_is_what_the_printer_writes():
    text = blocks("ir.md")[0][1]
    assert f"{irgraph.parse(text)}\n" == text


def signature(kind):
    def operand(field):
        declared = field_types(kind)[field.name]
        listed = is_tuple(declared)
        return f"%{field.name}{'...' if listed else '' if declared is irgraph.Value else '?'}"

    def attribute(field):
        required = field.default is dataclasses.MISSING
        return field.name if required else f"{field.name}={plain_attribute(field.default)}"

    fields = dataclasses.fields(kind)
    operands = [operand(field) for field in fields if field.name in kind.operand_fields()]
    attributes = [attribute(field) for field in fields if field.name in kind.attribute_fields()]
    return f"{kind.mnemonic}({', '.join(operands + attributes)})"


def meaning(kind):
    """The class's docstring, or its family's. A dataclass without one is given its signature."""
    docs = (base.__doc__ or "" for base in kind.__mro__)
    written = next(doc for doc in docs if doc and not re.match(r"\w+\(.*\)( -> None)?$", doc))
    return " ".join(inspect.cleandoc(written).split()).replace("|", r"\|").replace("*", r"\*")


def current_ir_page():
    built_in = [kind for kind in OPS.values() if getattr(ops, kind.__name__, None) is kind]
    rows = sorted(f"| `{signature(k)}` | `{k.__name__}` | {meaning(k)} |\n" for k in built_in)
    prose = IR_PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return f"{prose}{MARK}| Op | Class | Meaning |\n|---|---|---|\n{''.join(rows)}"


def test_the_table_of_ops_is_current():
    assert IR_PAGE.read_text(encoding="utf-8") == current_ir_page(), f"run python {__file__}"


def test_the_example_plugin_installs_and_is_discovered(tmp_path, monkeypatch):
    class Snake(keras.layers.Layer):
        def call(self, x):
            return x + keras.ops.sin(2 * x) ** 2 / 2

        def get_config(self):
            return {**super().get_config(), "frequency": 2.0}

    def python(*words):
        done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    source = shutil.copytree(ROOT / "examples" / "plugin", tmp_path / "plugin")
    offline = "--no-deps", "--no-build-isolation", "--no-index"
    python("pip", "install", *offline, "--target", tmp_path / "site", source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    assert re.search(r"recognise-snake +Turn x \+ sin", python("irgraph", "passes"))

    x = keras.Input((3,))
    wave = keras.ops.sin(hidden := Snake()(x))
    keras.Model(x, hidden + wave * wave).save(tmp_path / "model.keras")
    text = python("irgraph", "dump-ir", tmp_path / "model.keras", "--passes", "recognise-snake")
    assert re.findall(r"= (\w+)\(%\w+(.*)\) from", text) == [
        ("snake", ", frequency=2"),
        ("snake", ""),
    ]


if __name__ == "__main__":
    IR_PAGE.write_text(current_ir_page(), encoding="utf-8")
