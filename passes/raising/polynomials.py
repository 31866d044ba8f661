"""Arithmetic multiplied out, so that one rule matches a formula however it is bracketed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias, TypeVar

from irgraph import Builder, Op, Value, ops

OpT = TypeVar("OpT", bound=Op)
Arithmetic: TypeAlias = ops.Add | ops.Sub | ops.Mul | ops.Div

# No formula that is looked for comes near these, and they keep the work for each node constant.
_MAX_DEPTH = 6
_MAX_TERMS = 8
_TOLERANCE = 5e-6
"""Sources write constants such as sqrt(2) with six digits or more."""


@dataclass(frozen=True)
class Reciprocal:
    """A factor that a value divides by."""

    of: Value


Factor: TypeAlias = Value | Reciprocal
Monomial: TypeAlias = tuple[Factor, ...]


class Polynomial:
    """A sum of products of values, each with a number as its coefficient."""

    def __init__(self, *terms: tuple[float, Monomial]) -> None:
        merged: dict[object, tuple[float, Monomial]] = {}
        for coefficient, factors in terms:
            key = frozenset(Counter(factors).items())
            merged[key] = (coefficient + merged.get(key, (0, ()))[0], factors)
        self._terms = {key: term for key, term in merged.items() if term[0] != 0}

    @staticmethod
    def of(*factors: Factor) -> Polynomial:
        return Polynomial((1, factors))

    @property
    def terms(self) -> list[tuple[float, Monomial]]:
        return list(self._terms.values())

    def __add__(self, other: Polynomial | float) -> Polynomial:
        return Polynomial(*self.terms, *_terms(other))

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other * -1

    def __mul__(self, other: Polynomial | float) -> Polynomial:
        return Polynomial(*((a * c, f + g) for a, f in self.terms for c, g in _terms(other)))

    def matches(self, other: Polynomial) -> bool:
        """Whether the two are equal but for the rounding of their coefficients."""
        return self._terms.keys() == other._terms.keys() and all(
            is_close(term[0], other._terms[key][0]) for key, term in self._terms.items()
        )

    def coefficient_of(self, *factors: Factor) -> Polynomial:
        """The terms that have all these factors, divided by them."""
        wanted = Counter(factors)
        having = ((a, Counter(f)) for a, f in self.terms if Counter(f) >= wanted)
        return Polynomial(*((a, tuple((f - wanted).elements())) for a, f in having))

    @property
    def number(self) -> float | None:
        """The polynomial as a number, if it has no factors."""
        return None if any(f for _, f in self.terms) else sum(a for a, _ in self.terms)

    @property
    def is_constant(self) -> bool:
        factors = (factor for _, monomial in self.terms for factor in monomial)
        return all(isinstance(f, Value) and ops.all_constant(f) for f in factors)

    def emit(self, b: Builder, like: Value) -> Value:
        """The value of a constant polynomial. A lone weight stays that weight."""

        def product(coefficient: float, factors: Monomial) -> Value:
            values = [factor for factor in factors if isinstance(factor, Value)]
            scale = [] if coefficient == 1 and values else [b.like(coefficient, like.dtype)]
            return reduce(b.mul, values + scale)

        return reduce(b.add, (product(*term) for term in self.terms or [(0, ())]))


def _terms(item: Polynomial | float) -> list[tuple[float, Monomial]]:
    return item.terms if isinstance(item, Polynomial) else [(item, ())]


def is_close(left: float, right: float) -> bool:
    return math.isclose(left, right, rel_tol=_TOLERANCE)


def literal(value: Value) -> float | None:
    """The finite number in a constant, unless it is a weight, which training may still change."""
    constant, number = value.producer(ops.Constant), ops.constant_scalar(value)
    if constant is None or number is None or constant.weight:
        return None
    return number if math.isfinite(number) else None


def expand(value: Value, *variables: Value) -> Polynomial:
    """`value` multiplied out, down to the variables and to whatever is not arithmetic."""
    return _expand(value, variables, _MAX_DEPTH)


def _expand(value: Value, variables: tuple[Value, ...], depth: int) -> Polynomial:
    if (number := literal(value)) is not None:
        return Polynomial((number, ()))
    op = _arithmetic(value)
    if op is None or depth == 0 or value in variables:
        return Polynomial.of(value)
    x = _expand(op.x, variables, depth - 1)
    match op:
        case ops.Neg():
            result = x * -1
        case ops.Pow():
            result = x * x * x
        case ops.Div():
            divisor = literal(op.y)
            result = x * (1 / divisor if divisor else Polynomial.of(Reciprocal(op.y)))
        case _:
            y = _expand(op.y, variables, depth - 1)
            result = (
                x * y if isinstance(op, ops.Mul) else x + y * (1 if isinstance(op, ops.Add) else -1)
            )
    return result if len(result.terms) <= _MAX_TERMS else Polynomial.of(value)


def _arithmetic(value: Value) -> Arithmetic | ops.Neg | ops.Pow | None:
    op = value.producer(Op) if value.dtype.is_float else None
    if isinstance(op, ops.Pow):
        return op if literal(op.y) == 3 else None
    return op if isinstance(op, Arithmetic | ops.Neg) else None


def ingredients(value: Value) -> list[Value]:
    """The value and, nearest first, all but the constants that `expand` would meet below it."""
    found = {value: 0}
    pending = [value]
    for current in pending:
        if found[current] < _MAX_DEPTH and (op := _arithmetic(current)):
            fresh = [
                x for x in dict.fromkeys(op.operands) if not (x in found or ops.all_constant(x))
            ]
            found |= dict.fromkeys(fresh, found[current] + 1)
            pending += fresh
    return pending


def produced_by(kind: type[OpT], values: Iterable[Value]) -> Iterator[tuple[Value, OpT]]:
    """Those of the values that a `kind` computes, each with its op."""
    return ((value, op) for value in values if (op := value.producer(kind)))
