"""What has been released keeps working. Run this file to pin what has been added since."""

import dataclasses
import inspect
from importlib import import_module
from pathlib import Path

import typer

from irgraph.cli import build_app
from irgraph.options import LoadKeywords
from irgraph.passes import BUILT_IN

PINNED = Path(__file__).parent / "fixtures" / "public_api.txt"
MODULES = ("", ".ops", ".ir.axes", ".ir.dims", ".passes", ".testing")


def parameters(path, function):
    """A line for each parameter, with its position if it has one."""
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = position if each.kind is each.POSITIONAL_OR_KEYWORD else "*"
        if each.name not in ("self", "cls") and not each.name.startswith("_"):
            yield f"{path}({place}: {each.name}{'' if each.default is each.empty else '='})"


def members(path, kind):
    if dataclasses.is_dataclass(kind) and "__init__" in vars(kind):
        yield from parameters(path, kind)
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
    yield from (f"keyword {name}" for name in LoadKeywords.__optional_keys__)
    yield from (f"pass {name}" for name in BUILT_IN)
    yield from flags("$ irgraph", typer.main.get_command(build_app()))


def test_the_public_surface_is_the_pinned_one():
    pinned, current = set(PINNED.read_text().splitlines()), set(surface())
    assert not pinned - current, "this breaks programs that were written against a release"
    assert not current - pinned, f"if this is meant to be public, run python {__file__}"


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(set(surface()))))
