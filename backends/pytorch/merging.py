"""One class for the generated classes whose code differs only in its numbers."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeAlias

from irgraph.backends.pytorch import names
from irgraph.backends.pytorch.modules import ModuleClass, ModuleTree
from irgraph.backends.pytorch.syntax import call

_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?:e[-+]?\d+)?(?![\w.])")
_CONVOLUTION = re.compile(r"self\.\w+ = nn\.Conv\dd\(")
_DEFAULTS = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
_DEFAULT = re.compile(f", ({'|'.join(f'{k}={v}' for k, v in _DEFAULTS.items())})(?=[,)])")
_POSITIONAL = {
    "Conv": ("in_channels", "out_channels", "kernel_size"),
    "Linear": ("in_features", "out_features"),
    "BatchNorm": ("channels",),
    "Dropout": ("rate",),
}
_WIDTH = re.compile(r".*(channels|features).*|groups|size")

_Column: TypeAlias = tuple[str, ...]
"""What each of the classes has at one place."""


def merge_classes(tree: ModuleTree) -> None:
    """Inner classes come first, since their arguments become numbers of the outer ones."""
    levels: dict[int, list[ModuleClass]] = defaultdict(list)
    heights: dict[ModuleClass, int] = {}
    parents = {child: each for each in tree.root.classes() for child in each.children.values()}
    for each in tree.root.classes():
        heights[each] = 1 + max(map(heights.__getitem__, each.children.values()), default=0)
        levels[heights[each]].append(each)
    for height in sorted(levels)[:-1]:
        alike: dict[Hashable, list[ModuleClass]] = defaultdict(list)
        for each in levels[height]:
            alike[_NUMBER.sub("#", _code(each)), *each.methods.values()].append(each)
        for group in (group for group in alike.values() if len(group) > 1):
            name = tree.class_name(re.sub(r"\d+[a-z]?(?![A-Za-z])|\d+", "", group[0].name))
            for each, arguments in zip(group, _generalise(group), strict=True):
                lines, target = parents[each].constructor, f"self.{each.path[-1]} = "
                lines[lines.index(f"{target}{each.name}()")] = target + call(name, **arguments)
                each.name = name


def _code(module: ModuleClass) -> str:
    """The constructor and the methods, as paragraphs."""
    parts = [list(map(_with_defaults, module.constructor)), *module.methods]
    return "\n\n".join("\n".join(lines) for lines in parts)


def _with_defaults(line: str) -> str:
    """So that a convolution with a stride and one without differ only in a number."""
    if not _CONVOLUTION.match(line):
        return line
    target, _, text = line.partition(" = ")
    tree = ast.parse(text, mode="eval").body
    assert isinstance(tree, ast.Call)
    options = _DEFAULTS | {str(k.arg): ast.unparse(k.value) for k in tree.keywords}
    return f"{target} = {call(ast.unparse(tree.func), *map(ast.unparse, tree.args), **options)}"


def _generalise(group: Sequence[ModuleClass]) -> list[dict[str, str]]:
    """Give the classes the same code, with parameters. Gives each one's arguments."""
    first, code = group[0], _code(group[0])
    columns: list[_Column] = list(zip(*(_NUMBER.findall(_code(c)) for c in group), strict=True))
    places = list(_NUMBER.finditer(code))
    varying = {p.start(): c for p, c in zip(places, columns, strict=True) if len(set(c)) > 1}
    parameters = _Parameters({at: (column, _hint(code, at)) for at, column in varying.items()})
    constructor_end, stored = code.index("\n\n"), dict[str, str]()

    def expression(number: re.Match[str]) -> str:
        if number.start() not in varying:
            return number[0]
        factor, name = parameters.uses[number.start()]
        if number.start() > constructor_end:
            stored[name] = stored.get(name) or first.attributes.claim(name)
            name = f"self.{stored[name]}"
        before, after = code[: number.start()], code[number.end() :]
        is_argument = before.endswith(("(", "=", ", ")) and after.startswith((",", ")"))
        product = f"{factor} * {name}"
        return name if factor == 1 else product if is_argument else f"({product})"

    constructor, *methods = _NUMBER.sub(expression, code).split("\n\n")
    lines = [
        *(f"self.{attribute} = {name}" for name, attribute in stored.items()),
        *(_DEFAULT.sub("", s) if _CONVOLUTION.match(s) else s for s in constructor.splitlines()),
    ]
    bodies = [tuple(method.split("\n")) for method in methods]
    for each in group:
        each.constructor = lines
        each.methods = dict(zip(bodies, each.methods.values(), strict=True))
        each.parameters = list(parameters.declarations())
    return [{name: c[at] for name, c in parameters.columns.items()} for at in range(len(group))]


def _hint(code: str, at: int) -> str:
    """What the number at this place is called."""
    before = code[code.rfind("\n", 0, at) + 1 : at]
    if keyword := re.search(r"(\w+)=\(?[\d, ]*$", before):
        return keyword[1]
    if re.search(r"F\.pad\(.*\([\d, ]*$", before):
        return "pad"
    layer = re.search(rf"nn\.({'|'.join(_POSITIONAL)})\w*\(([^()]*)$", before)
    return _POSITIONAL[layer[1]][layer[2].count(",")] if layer else "size"


class _Parameters:
    """A parameter for each column, but that widths may be equal to another, or its multiple."""

    def __init__(self, places: dict[int, tuple[_Column, str]]) -> None:
        def is_width(column: _Column, hint: str) -> bool:
            return bool(_WIDTH.fullmatch(hint)) and all(n.isdecimal() and int(n) for n in column)

        widths = dict.fromkeys(c for c, hint in places.values() if is_width(c, hint))
        smallest_first = sorted(widths, key=lambda column: int(column[0]))
        factors: dict[int, tuple[int, tuple[_Column, str]]] = {}
        hints: dict[tuple[_Column, str], list[str]] = {}
        for at, (column, hint) in places.items():
            factor, key = 1, (column, hint)
            if is_width(column, hint):
                base = next(each for each in smallest_first if _ratio(column, each))
                factor, key = _ratio(column, base), (base, "")
            factors[at] = factor, key
            hints.setdefault(key, []).extend([hint] * (factor == 1))
        namespace = names.namespace(["self"])
        named = {key: namespace.claim(_name(each)) for key, each in hints.items()}
        self.columns = {name: column for (column, _), name in named.items()}
        self.uses = {at: (factor, named[key]) for at, (factor, key) in factors.items()}

    def declarations(self) -> Iterator[str]:
        for name, column in self.columns.items():
            yield f"{name}: {'int' if all(map(str.isdecimal, column)) else 'float'}"


def _ratio(column: _Column, base: _Column) -> int:
    """0 unless the one is a whole multiple of the other."""
    factor = int(column[0]) // int(base[0])
    return factor * all(int(a) == factor * int(b) for a, b in zip(column, base, strict=True))


def _name(hints: list[str]) -> str:
    """What both leaves a layer and enters one is just "channels"."""
    is_inner = {"in", "out"} <= {hint.partition("_")[0] for hint in hints}
    return re.sub(r"^(in|out)_", "", hints[0]) if is_inner else hints[0]
