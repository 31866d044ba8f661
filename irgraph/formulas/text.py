"""Functions of strings. Tokens are a flat vector, beside the number of the string of each."""

from __future__ import annotations

import string
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from irgraph import ops
from irgraph.formulas.indexing import nonzero, take
from irgraph.formulas.segments import sorting_order
from irgraph.ir import dims
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


class Tokens(NamedTuple):
    rows: Value
    """Rises."""
    values: Value

    def at(self, b: Builder, positions: Value) -> Tokens:
        return Tokens(take(b, self.rows, positions), take(b, self.values, positions))


def replace(b: Builder, x: Value, changes: Iterable[tuple[str, str]]) -> Value:
    """Each (old, new) in turn."""
    for old, new in changes:
        x = b.emit(ops.ReplaceStrings(x, old, new))
    return x


def change_case(b: Builder, x: Value, upper: bool = False) -> Value:
    """Of ASCII letters alone. ONNX's own operator would change others too, by the locale."""
    return replace(
        b, x, ((c, c.upper()) if upper else (c.upper(), c) for c in string.ascii_lowercase)
    )


def concat(b: Builder, parts: Sequence[Value], separator: str = "") -> Value:
    joined = parts[0]
    for part in parts[1:]:
        if separator:
            joined = b.emit(ops.ConcatStrings(joined, b.constant(separator, DType.STRING)))
        joined = b.emit(ops.ConcatStrings(joined, part))
    return joined


def split(b: Builder, x: Value, separator: str, limit: int | None = None) -> Tokens:
    """As Python's `str.split(separator)`, for a vector."""
    pieces, counts = b.emit_all(ops.SplitStrings(x, separator, b.graph.fresh_symbol(), limit))
    blank = b.broadcast_to(b.constant("", DType.STRING), (x.shape[0], 1))
    pieces = b.concat([pieces, blank], 1)
    width = pieces.shape[1]
    cells = nonzero(b, b.less(b.emit(ops.Range(width)), b.expand_dims(b.maximum(counts, 1), 1)))
    return Tokens(b.div(cells, width), take(b, b.reshape(pieces, [pieces.type.size]), cells))


def split_at_any(b: Builder, x: Value, separators: str) -> Tokens:
    return split(
        b, replace(b, x, ((other, separators[0]) for other in separators[1:])), separators[0]
    )


def without_empty(b: Builder, tokens: Tokens) -> Tokens:
    is_empty = b.equal(tokens.values, b.constant("", DType.STRING))
    return tokens.at(b, nonzero(b, b.emit(ops.Not(is_empty))))


def words(b: Builder, x: Value) -> Tokens:
    """What lies between runs of ASCII white space."""
    return without_empty(b, split_at_any(b, x, string.whitespace))


def ngrams(b: Builder, tokens: Tokens, widths: Iterable[int], separator: str) -> Tokens:
    """For each string and then each width, every run of so many tokens, joined."""
    found = []
    for width in widths:
        starts = b.emit(ops.Range(dims.maximum(tokens.rows.shape[0] - width + 1, 0)))
        ends = b.add(starts, width - 1)
        starts = nonzero(b, b.equal(take(b, tokens.rows, starts), take(b, tokens.rows, ends)))
        parts = [take(b, tokens.values, b.add(starts, offset)) for offset in range(width)]
        found.append(Tokens(take(b, tokens.rows, starts), concat(b, parts, separator)))
    merged = Tokens(*(b.concat(parts, 0) for parts in zip(*found, strict=True)))
    return merged.at(b, sorting_order(b, [merged.rows])) if found[1:] else merged
