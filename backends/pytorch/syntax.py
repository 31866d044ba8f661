"""Python literals, calls and line breaks."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from irgraph.ir.types import DType

INDENT = "    "
_WIDTH = 88
_TOKEN = re.compile(r'"[^"]*"|[()\[\], ]')
# Where an expression within brackets is broken, by preference. The last is a chain of calls.
_JOINTS = tuple(map(re.compile, [" (if|else|[<>=&|]=?) ", " [-+] ", " (//|[*/%]) ", r"[)\]]\."]))


def number(value: float, dtype: DType = DType.F64) -> str:
    """The shortest literal that gives `value` in the type `dtype`."""
    if not dtype.is_float:
        return str(bool(value) if dtype is DType.BOOL else int(value))
    if not math.isfinite(value):
        return f"{'-' if value < 0 else ''}torch.{abs(value)}"
    if dtype is DType.F32 and abs(value) < 1e38:
        value = float(str(dtype.numpy.type(value)))
    return repr(float(value))


def torch_dtype(dtype: DType) -> str:
    return f"torch.{dtype.value}"


def dtype_option(dtype: DType) -> str | None:
    """The `dtype` argument of a constructor; None for the default."""
    return None if dtype is DType.F32 else torch_dtype(dtype)


def call(function: str, *arguments: object, **options: object) -> str:
    """A call. Options that are None are left out."""
    named = (f"{name}={value}" for name, value in options.items() if value is not None)
    return f"{function}({', '.join([*map(str, arguments), *named])})"


def as_tuple(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    return f"({', '.join(texts)}{',' if len(texts) == 1 else ''})"


def per_axis(items: Sequence[object], default: object = None) -> str | None:
    """One number if all axes agree, a tuple otherwise, and None if all have the default."""
    if len(set(items)) > 1:
        return as_tuple(items)
    return None if items[0] == default else str(items[0])


def is_primary(expression: str) -> bool:
    """Whether an expression can be an operand, or take a method call, without parentheses."""
    spaced = any(token == " " for _, token, depth in _tokens(expression) if depth == 0)
    return not spaced and not expression.startswith(("-", "~"))


def grouped(expression: str) -> str:
    return expression if is_primary(expression) else f"({expression})"


def wrapped(line: str, depth: int) -> list[str]:
    """A statement at an indentation, broken at its operators or brackets if it is too long."""
    indent = INDENT * depth
    if len(indent + line) <= _WIDTH:
        return [indent + line]
    outer = [(at, token) for at, token, level in _tokens(line) if level == 0]
    brackets = [at for at, token in outer if token in "([])"]
    spans = [(a, b) for a, b in zip(brackets[::2], brackets[1::2], strict=True) if b > a + 1]
    start, end = (spans[0] if line.startswith("def ") else spans[-1]) if spans else (_WIDTH, 0)
    head_fits = len(indent) + start < _WIDTH
    if assignment := re.fullmatch(r"(return |.+? = )(.*)", line):
        if len(indent + assignment[1]) >= _WIDTH and ", " in assignment[1]:
            *targets, _ = _broken("(", assignment[1].removesuffix(" = "), ")", depth)
            return [*targets, *_broken(") = (", assignment[2], ")", depth)]
        if not (head_fits and is_primary(assignment[2])):
            return _broken(f"{assignment[1]}(", assignment[2], ")", depth)
    elif not line.endswith(":"):
        for joint in _JOINTS[: len(_JOINTS) - head_fits]:
            if cuts := [at for at, _ in outer if at > 1 and joint.match(line, at)]:
                cuts = [at + 1 for at in cuts]
                pieces = (line[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
                return [part for piece in pieces for part in wrapped(piece.strip(), depth)]
    if not spans:
        return [indent + line]
    return _broken(line[: start + 1], line[start + 1 : end], line[end:], depth)


def _broken(head: str, body: str, tail: str, depth: int) -> list[str]:
    commas = [at for at, token, level in _tokens(body) if level == 0 and token == ","]
    is_call = not head.endswith(" (")
    if not commas or (is_call and len(INDENT * (depth + 1) + body) <= _WIDTH):
        items = [body]
    else:
        pieces = (body[a + 1 : b] for a, b in zip([-1, *commas], [*commas, None], strict=True))
        items = [f"{piece.strip()}," for piece in pieces if piece.strip()]
    inner = [line for item in items for line in wrapped(item, depth + 1)]
    return [INDENT * depth + head, *inner, INDENT * depth + tail]


def _tokens(text: str) -> Iterator[tuple[int, str, int]]:
    """The brackets, commas and spaces outside strings, with their place and nesting depth."""
    depth = 0
    for match in _TOKEN.finditer(text):
        depth -= match[0] in ")]"
        yield match.start(), match[0], depth
        depth += match[0] in "(["
