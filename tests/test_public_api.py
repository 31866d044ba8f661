"""What has been released keeps working. Run this file to pin what has been added since."""

import ast
import dataclasses
import inspect
import textwrap
from importlib import import_module
from pathlib import Path

import typer

import irgraph
from irgraph.backends.caffe2 import Caffe2Artifact, Caffe2Backend
from irgraph.backends.onnx.backend import OnnxArtifact, OnnxBackend
from irgraph.backends.pytorch import PyTorchArtifact, PyTorchBackend
from irgraph.cli import build_app
from irgraph.frontends.common.operands import OperandReader
from irgraph.frontends.keras.model.config import Config
from irgraph.options import LoadKeywords
from irgraph.passes import BUILT_IN

PINNED = Path(__file__).parent / "fixtures" / "public_api.txt"
MODULES = ("", ".ops", ".ir.axes", ".ir.dims", ".passes", ".testing")
TARGETS = {
    "caffe2": (Caffe2Backend, Caffe2Artifact),
    "onnx": (OnnxBackend, OnnxArtifact),
    "pytorch": (PyTorchBackend, PyTorchArtifact),
}
MADE_BY_IRGRAPH = {
    *(irgraph.DType, irgraph.FreeSize, irgraph.KerasLayer, irgraph.TFOp, irgraph.Value, Config),
    *(irgraph.Node, irgraph.Reference, irgraph.Rewriter, irgraph.ir.dims.SizeAlgebra),
    *(irgraph.IRGraphError, OperandReader),
    *(artifact for _, artifact in TARGETS.values()),
}
UNLISTED = {"Graph": {"allowance"}, "Layer": {"masked", "session", "spec"}}
"""What the stages of irgraph share, and the manual does not teach."""


def parameters(path, function):
    """A line for each parameter, with its position if it has one."""
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = position if each.kind is each.POSITIONAL_OR_KEYWORD else "*"
        if each.name not in ("self", "cls") and not each.name.startswith("_"):
            yield f"{path}({place}: {each.name}{'' if each.default is each.empty else '='})"


def instance_attributes(kind):
    """Its fields, and what its constructor assigns to `self`."""
    if dataclasses.is_dataclass(kind):
        return {field.name for field in dataclasses.fields(kind)}
    if issubclass(kind, tuple) or not inspect.isfunction(vars(kind).get("__init__")):
        return set()
    if not kind.__init__.__module__.startswith("irgraph"):
        return set()
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind.__init__))))
    stored = (n for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store))
    return {node.attr for node in stored if ast.unparse(node.value) == "self"}


def members(path, kind):
    dataclasses.is_dataclass(kind)  # A record is completed on its first use.
    if "__init__" in vars(kind) and kind not in MADE_BY_IRGRAPH:
        yield from parameters(path, kind)
    unlisted = UNLISTED.get(kind.__name__, set())
    yield from (f"{path}.{name}" for name in instance_attributes(kind) - unlisted if name[0] != "_")
    if kind is irgraph.TFOp:  # Its base is private.
        yield from members(path, OperandReader)
    for name, member in vars(kind).items():
        if not name.startswith("_") and not any(hasattr(base, name) for base in kind.__bases__):
            yield f"{path}.{name}"
            if inspect.isfunction(member):
                yield from parameters(f"{path}.{name}", member)


def flags(path, command):
    for parameter in command.params:
        yield from (f"{path} {option}" for option in parameter.opts if option[0] == "-")
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{path} {name}", inner)


def surface():
    for module in (import_module(f"irgraph{suffix}") for suffix in MODULES):
        for name in module.__all__:
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path
            if inspect.isclass(item):
                yield from members(path, item)
            elif inspect.isfunction(inspect.unwrap(item)):
                yield from parameters(path, item)
    for target, (backend, artifact) in TARGETS.items():
        yield from (f"{target} {field.name}=" for field in dataclasses.fields(backend))
        yield from members(f"{target} result", artifact)
    yield from members("layer.config", Config)
    yield from (f"keyword {name}" for name in LoadKeywords.__optional_keys__)
    yield from (f"pass {name}" for name in BUILT_IN)
    yield from flags("$ irgraph", typer.main.get_command(build_app()))


def test_the_public_surface_is_the_pinned_one():
    pinned, current = set(PINNED.read_text().splitlines()), set(surface())
    assert not pinned - current, "this breaks programs that were written against a release"
    assert not (added := current - pinned), f"to make {added} public, run python {__file__}"


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(set(surface()))))
