"""The text of model.py."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from irgraph.backends.pytorch.methods import write_methods
from irgraph.backends.pytorch.modules import ROOT_CLASS, ModuleClass
from irgraph.backends.pytorch.names import identifier, quoted
from irgraph.backends.pytorch.program import Program
from irgraph.backends.pytorch.syntax import INDENT, call, wrapped
from irgraph.ir.graph import Graph, Value

CODE_FILE = "model.py"
WEIGHTS_FILE = "weights.safetensors"
STATE_FILE = "state.safetensors"

_LOAD = f'''\
def load(weights: str | Path = WEIGHTS) -> {ROOT_CLASS}:
    """The model with its weights, in eval mode."""
    model = {ROOT_CLASS}()
    {{}}
    return model.eval()'''

_INITIAL_STATE = f'''\
def initial_state() -> list[Tensor]:
    """The inputs in STATE_NAMES, for the first call."""
    tensors = load_file(Path(__file__).with_name("{STATE_FILE}"))
    return [tensors[str(index)] for index in range(len(tensors))]'''


def write_source(graph: Graph, program: Program, *, merge: bool = False) -> str:
    """With `merge`, classes that differ only in their numbers are written once."""
    write_methods(program)
    tree = program.tree
    if merge:
        from irgraph.backends.pytorch.merging import merge_classes

        merge_classes(tree)
    classes = {each.name: each for each in tree.root.classes()}
    tree.root.constructor += tree.ties
    # `load_model` knows that a shared weight is stored under one of its names.
    loading = (
        "load_model(model, weights)" if tree.ties else "model.load_state_dict(load_file(weights))"
    )
    definitions = [
        *_helpers(program.helpers),
        *("\n".join(_class(each)) for each in classes.values()),
        _LOAD.format(loading),
        *([_INITIAL_STATE] if graph.states else []),
    ]
    code = "\n\n\n".join(definitions)
    constants = [
        f'WEIGHTS = Path(__file__).with_name("{WEIGHTS_FILE}")',
        _names("INPUT_NAMES", graph.input_names),
        _names("OUTPUT_NAMES", graph.output_names),
        *([_names("STATE_NAMES", graph.states)] if graph.states else []),
    ]
    return "\n".join([*_docstring(graph), "", *_imports(code), "", *constants, "", "", code, ""])


def _docstring(graph: Graph) -> Iterator[str]:
    def listing(heading: str, names: Sequence[str], values: Sequence[Value]) -> Iterator[str]:
        yield from ("", heading)
        for name, value in zip(names, values, strict=True):
            described = f"{identifier(name, 'value')}: {value.type}".replace(",", ", ")
            plain = described.encode("ascii", "replace").decode()
            yield from textwrap.wrap(plain, initial_indent=INDENT, subsequent_indent=INDENT * 2)

    yield f'"""{identifier(graph.name, "model", 50)}, converted by irgraph.'
    yield from listing("Inputs:", graph.input_names, graph.inputs)
    yield from listing("Outputs:", graph.output_names, graph.outputs)
    yield '"""'


def _imports(code: str) -> Iterator[str]:
    def uses(name: str) -> bool:
        return re.search(rf"(?<![\w.]){name}\b", code) is not None

    if ": Callable[" in code:
        yield "from collections.abc import Callable"
    yield "from pathlib import Path"
    if re.search(r"(:|->) Any\b", code):
        yield "from typing import Any"
    yield ""
    if uses(r"torch\.\w+"):
        yield "import torch"
    if uses(r"F\.\w+"):
        yield "import torch.nn.functional as F"
    loaders = (name for name in ("load_file", "load_model") if uses(rf"{name}(?=\()"))
    yield f"from safetensors.torch import {', '.join(loaders)}"
    yield "from torch import Tensor, nn"


def _names(constant: str, names: Iterable[str]) -> str:
    literals = [quoted(name) for name in names]
    line = f"{constant} = [{', '.join(literals)}]"
    if len(line) <= 80:
        return line
    return "\n".join([f"{constant} = [", *(f"{INDENT}{text}," for text in literals), "]"])


def _helpers(names: set[str]) -> list[str]:
    text = resources.files(__package__).joinpath("helpers.py").read_text("utf-8") if names else ""
    definitions = text.strip().split("\n\n\n")
    return [code for code in definitions if code.partition("(")[0].rpartition(" ")[2] in names]


def _class(module: ModuleClass) -> Iterator[str]:
    methods = [(f"def {name}{lines[0]}", *lines[1:]) for lines, name in module.methods.items()]
    if module.constructor:
        signature = f"def {call('__init__', 'self', *module.parameters)} -> None:"
        methods.insert(0, (signature, "super().__init__()", *module.constructor))
    yield f"class {module.name}(nn.Module):"
    for index, (signature, *body) in enumerate(methods):
        if index:
            yield ""
        yield from wrapped(signature, 1)
        for line in body:
            yield from wrapped(line.lstrip("\t"), 2 + line.count("\t"))
