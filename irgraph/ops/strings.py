"""Ops on text. Beside these, strings can be moved, picked, compared for equality and looked up."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from irgraph.ir import dims
from irgraph.ir.op import Env, Op
from irgraph.ir.types import Array, DType, TensorType
from irgraph.ops.constants import Range
from irgraph.ops.elementwise import Elementwise, Unary
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder


@record
class ConcatStrings(Elementwise):
    """Each string of x followed by that of y."""

    x: Value
    y: Value

    foldable = False  # A chain of these doubles its text at each step.

    def infer(self) -> TensorType:
        self.require(self.x.dtype is self.y.dtype is DType.STRING, "x and y must hold strings")
        return self._broadcast_type(DType.STRING)

    def evaluate(self, env: Env) -> Array:
        return np.asarray(env[self.x] + env[self.y], object)


@record
class SplitStrings(Op):
    """The pieces between separators on a new last axis, filled up with "", and their int64 number.

    An empty string has no pieces. It is cut `limit` times at most, unless that is None. The
    greatest number of pieces becomes the free size `symbol`.
    """

    x: Value
    separator: str
    symbol: str
    limit: int | None = None

    @property
    def defined_symbols(self) -> tuple[str, ...]:
        return (self.symbol,)

    def infer(self) -> tuple[TensorType, TensorType]:
        self.require(self.x.dtype is DType.STRING and self.separator, "it needs strings to cut")
        self.require(self.symbol.startswith(dims.DATA_DEPENDENT), "the symbol must start with $")
        pieces = TensorType(DType.STRING, (*self.x.shape, dims.symbol(self.symbol)))
        return pieces, TensorType(DType.I64, self.x.shape)

    def evaluate(self, env: Env) -> tuple[Array, Array]:
        x, limit = env[self.x], -1 if self.limit is None else self.limit
        rows: list[list[str]] = [
            text.split(self.separator, limit) if text else [] for text in x.flat
        ]
        width = max(map(len, rows), default=0)
        pieces = np.array([row + [""] * (width - len(row)) for row in rows], object)
        return pieces.reshape(*x.shape, width), np.reshape([len(row) for row in rows], x.shape)


@record
class JoinStrings(Op):
    """The first `counts` strings along the last axis as one, with the separator between them."""

    x: Value
    counts: Value
    separator: str = ""

    foldable = False

    def infer(self) -> TensorType:
        self.require(self.x.dtype is DType.STRING and self.x.rank, "x must hold lines of strings")
        expected = TensorType(DType.I64, self.x.shape[:-1])
        self.require(self.counts.type.agrees_with(expected), f"counts must be {expected}")
        return expected.with_dtype(DType.STRING)

    def evaluate(self, env: Env) -> Array:
        x, counts = env[self.x], env[self.counts]
        joined = [self.separator.join(x[at][: counts[at]]) for at in np.ndindex(counts.shape)]
        return np.array(joined, object).reshape(counts.shape)

    def decompose(self, b: Builder) -> Value:
        nothing, separator = (b.constant(text, DType.STRING) for text in ("", self.separator))
        blank = b.broadcast_to(nothing, self.counts.shape)
        # The blank first step keeps the loop from being empty, which not every runtime allows.
        steps = b.concat([b.expand_dims(blank, 0), b.move_axis(self.x, -1, 0)], 0)

        def append(
            b: Builder, joined: Sequence[Value], step: Sequence[Value]
        ) -> tuple[list[Value], list[Value]]:
            piece, number = step
            if self.separator:
                piece = b.emit(ConcatStrings(b.where(b.less(1, number), separator, nothing), piece))
            piece = b.where(b.less(self.counts, number), nothing, piece)
            return [b.emit(ConcatStrings(joined[0], piece))], []

        return b.scan(append, [blank], [steps, b.emit(Range(steps.shape[0]))])[0][0]


@record
class ReplaceStrings(Unary):
    """Puts `new` in the place of each `old`, or of the first `limit`."""

    old: str
    new: str
    limit: int | None = None

    foldable = False

    def infer(self) -> TensorType:
        self.require(self.x.dtype is DType.STRING and self.old, "it needs a string to replace")
        return self.x.type

    def evaluate(self, env: Env) -> Array:
        limit = -1 if self.limit is None else self.limit
        replace = np.frompyfunc(lambda text: text.replace(self.old, self.new, limit), 1, 1)
        return np.asarray(replace(env[self.x]), object)

    def decompose(self, b: Builder) -> Value:
        symbol = b.graph.fresh_symbol("pieces")
        pieces, counts = b.emit_all(SplitStrings(self.x, self.old, symbol, self.limit))
        return b.emit(JoinStrings(pieces, counts, self.new))


@record
class MatchStrings(Unary):
    """Whether the whole string fits a regular expression, in the syntax of RE2."""

    pattern: str

    foldable = False  # Python's engine can take exponential time.

    def infer(self) -> TensorType:
        self.require(self.x.dtype is DType.STRING, "x must hold strings")
        return self.x.type.with_dtype(DType.BOOL)

    def evaluate(self, env: Env) -> Array:
        try:
            if "[:" in self.pattern:
                raise re.error("it has a named class")
            fits = re.compile(self.pattern, re.ASCII).fullmatch
        except re.error as error:
            raise ValueError(f"Python cannot read this pattern as RE2 does: {error}") from None
        return np.reshape([bool(fits(text)) for text in env[self.x].flat], env[self.x].shape)


@record
class ParseNumbers(Unary):
    """The numbers that decimal strings spell."""

    dtype: DType

    def infer(self) -> TensorType:
        self.require(self.x.dtype is DType.STRING and self.dtype.is_number, "strings to numbers")
        return self.x.type.with_dtype(self.dtype)

    def evaluate(self, env: Env) -> Array:
        return env[self.x].astype(self.dtype.numpy)


class FormatIntegers(Unary):
    """Integers as decimal strings."""

    def infer(self) -> TensorType:
        self.require(self.x.dtype.is_integer, "x must hold integers")
        return self.x.type.with_dtype(DType.STRING)

    def evaluate(self, env: Env) -> Array:
        return env[self.x].astype(str).astype(object)
