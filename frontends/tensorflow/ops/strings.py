"""Ops on strings, as far as a target has their exact counterparts."""

from __future__ import annotations

import re
import string
from collections.abc import Sequence

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas import indexing, segments, text
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.frontends.tensorflow.ops.sparse import packed_rows
from irgraph.ir import dims
from irgraph.ir.axes import normalize_axis
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_MOST_REPLACEMENTS = 256
_MOST_NGRAM_TOKENS = 64
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "v": "\v"}
_CLASSES = {"[:punct:]": string.punctuation, r"\d": string.digits, r"\s": " \t\n\f\r"}
_ESCAPED = rf"\\[{re.escape(string.punctuation)} tnrfv]"
_LITERAL = re.compile(rf"{_ESCAPED}|[^\\\[\]().*+?{{}}|^$]")
_MEMBER = re.compile(
    rf"({'|'.join(map(re.escape, _CLASSES))})|({_ESCAPED}|(?!\[:)[^\\\]])(?:-({_ESCAPED}|[^\\\]]))?"
)


def _text(op: TFOp, value: Value) -> str:
    return str(op.constant(value).item())


@tf_op("StringLower", "StringUpper")
def change_case(op: TFOp, b: Builder, x: Value) -> Value:
    op.choice("encoding", {"": None}, "")
    return text.change_case(b, x, upper=op.type == "StringUpper")


@tf_op("StringJoin")
def join(op: TFOp, b: Builder, *parts: Value) -> Value:
    return text.concat(b, parts, op.attribute("separator", ""))


@tf_op("ReduceJoin")
def reduce_join(op: TFOp, b: Builder, x: Value, axes: Value) -> Value:
    # The first of the axes varies fastest.
    joined = [normalize_axis(axis, x.rank) for axis in op.integers(axes)][::-1]
    kept = [axis for axis in range(x.rank) if axis not in joined]
    shape, count = [x.shape[axis] for axis in kept], dims.product(x.shape[a] for a in joined)
    lines = b.reshape(b.transpose(x, kept + joined), (*shape, count))
    counts = b.broadcast_to(b.sizes(count), shape)
    y = b.emit(ops.JoinStrings(lines, counts, op.attribute("separator", "")))
    return b.expand_dims(y, *joined) if op.attribute("keep_dims", False) else y


def _sparse_tokens(b: Builder, x: Value, tokens: text.Tokens) -> list[Value]:
    return packed_rows(b, *tokens, [b.sizes(x.shape[0])])


@tf_op("StringSplit")
def split_at_characters(op: TFOp, b: Builder, x: Value, delimiter: Value) -> list[Value]:
    separators = _text(op, delimiter)
    if not (separators and separators.isascii()):
        raise UnsupportedError("no target can split a string into bytes")
    tokens = text.split_at_any(b, x, "".join(dict.fromkeys(separators)))
    if op.attribute("skip_empty", True):
        return _sparse_tokens(b, x, text.without_empty(b, tokens))
    is_empty = b.emit(ops.Gather(b.equal(x, b.constant("", DType.STRING)), tokens.rows))
    return _sparse_tokens(b, x, tokens.at(b, indexing.nonzero(b, b.emit(ops.Not(is_empty)))))


@tf_op("StringSplitV2")
def split(op: TFOp, b: Builder, x: Value, sep: Value) -> list[Value]:
    limit = op.attribute("maxsplit", -1)
    if separator := _text(op, sep):
        return _sparse_tokens(b, x, text.split(b, x, separator, limit if limit > 0 else None))
    if limit > 0:
        raise UnsupportedError("maxsplit is supported only with a separator")
    return _sparse_tokens(b, x, text.words(b, x))


@tf_op("StringNGrams")
def ngrams(op: TFOp, b: Builder, x: Value, splits: Value) -> list[Value]:
    for unused in ("left_pad", "right_pad"):
        op.attribute(unused, "")
    if op.attribute("pad_width", 0) or op.attribute("preserve_short_sequences", False):
        raise UnsupportedError("padding and keeping short sequences are not supported")
    widths = op.attribute("ngram_widths")
    if not widths or min(widths) < 1 or sum(widths) > _MOST_NGRAM_TOKENS:
        raise UnsupportedError(f"the widths must add up to 1 to {_MOST_NGRAM_TOKENS}")
    tokens = text.Tokens(segments.row_ids(b, splits, x.shape[0]), x)
    rows, values = text.ngrams(b, tokens, widths, op.attribute("separator", ""))
    lengths = segments.segment_sizes(b, rows, splits.shape[0] - 1)
    return [values, b.cast(segments.row_splits(b, lengths), splits.dtype)]


@tf_op("StaticRegexFullMatch", "RegexFullMatch")
def full_match(op: TFOp, b: Builder, x: Value, pattern: Value | None = None) -> Value:
    return b.emit(ops.MatchStrings(x, _text(op, pattern) if pattern else op.attribute("pattern")))


@tf_op("StaticRegexReplace", "RegexReplace")
def regex_replace(op: TFOp, b: Builder, x: Value, *given: Value) -> Value:
    """No target has this, so the pattern must come down to plain replacements."""
    pattern, new = [_text(op, each) for each in given] or map(op.attribute, ("pattern", "rewrite"))
    olds = _alternatives(pattern)
    everywhere = op.attribute("replace_global", True)
    if olds is None or "\\" in new or len(olds) > (_MOST_REPLACEMENTS if everywhere else 1):
        raise UnsupportedError(
            "no target replaces by regular expression; the pattern must be plain text or one "
            "class of characters, and the replacement plain text"
        )
    if not everywhere:
        return b.emit(ops.ReplaceStrings(x, olds[0], new, 1))
    # What one replacement puts in must not be replaced again.
    olds = sorted(olds, key=lambda old: old not in new)
    if sum(old in new for old in olds) > 1:
        raise UnsupportedError("the replacement holds several of the characters to be replaced")
    return text.replace(b, x, ((old, new) for old in olds if old != new))


def _alternatives(pattern: str) -> Sequence[str] | None:
    """All that a pattern matches, if it is plain text or one class of characters."""
    if pattern and "".join(letters := _LITERAL.findall(pattern)) == pattern:
        return ["".join(map(_unescaped, letters))]
    inside = pattern if pattern in (r"\d", r"\s") else None
    if bracketed := re.fullmatch(r"\[([^^].*)\]", pattern, re.DOTALL):
        inside = bracketed[1]
    members = list(_MEMBER.finditer(inside or ""))
    if not members or "".join(member[0] for member in members) != inside:
        return None
    found: dict[str, None] = {}
    for named, first, last in (member.groups() for member in members):
        ends = (0, -1) if named else [ord(_unescaped(end)) for end in (first, last or first)]
        codes = range(ends[0], ends[1] + 1)[: _MOST_REPLACEMENTS + 1]
        found |= dict.fromkeys(_CLASSES[named] if named else map(chr, codes))
    return list(found) or None


def _unescaped(letter: str) -> str:
    return _CONTROLS.get(letter[1], letter[1]) if letter[1:] else letter


@tf_op("StringToNumber")
def to_number(op: TFOp, b: Builder, x: Value) -> Value:
    return b.emit(ops.ParseNumbers(x, op.attribute("out_type", DType.F32)))


@tf_op("AsString")
def as_string(op: TFOp, b: Builder, x: Value) -> Value:
    plain = {"precision": -1, "width": -1, "scientific": False, "shortest": False, "fill": ""}
    if x.dtype.is_float or any(op.attribute(name, off) != off for name, off in plain.items()):
        raise UnsupportedError("only integers and booleans can be written, and without a format")
    if x.dtype is DType.BOOL:
        return b.where(x, *(b.constant(word, DType.STRING) for word in ("true", "false")))
    return x if x.dtype is DType.STRING else b.emit(ops.FormatIntegers(x))
