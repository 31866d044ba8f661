"""Sizes of axes: an int, or a canonical expression over free sizes.

An expression is a polynomial with integer coefficients over three kinds of atom: a symbol, a
floor division and a maximum. Arithmetic keeps it in one normal form, so sizes that are equal for
an ordinary reason (two routes through a residual block) compare equal.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import accumulate
from typing import Protocol, TypeAlias, TypeVar, cast

from irgraph.errors import IRError
from irgraph.ir.size_algebras import Interval, Intervals, Symbols

__all__ = [
    "SizeAlgebra",
    "always_at_most",
    "ceil_div",
    "interpret",
    "maximum",
    "may_equal",
    "minimum",
    "product",
    "substitute",
    "symbol",
    "symbols",
    "typical",
]

T = TypeVar("T")

# A model repeats the same few sums and quotients in every layer.
_remembered = lru_cache(1 << 11)
_TYPICAL_SIZE = 224
DATA_DEPENDENT = "$"
"""Starts the name of a size that an op computes."""
MAY_BE_EMPTY = (DATA_DEPENDENT, "past_", "optional_")
"""How the name of a size starts that is often 0, such as the length of a cache.

So may any other be, but shapes are simplified as if it were at least 1: `x[:, :1]` has one
column. What a model itself computes from its sizes is worked out with `empty=True`.
"""

# Products are multiplied out and a remainder names its operand twice, so a few ops could otherwise
# make an expression that fills the memory.
MAX_TERMS = 256
MAX_TEXT_LENGTH = 1 << 14
MAX_BRACKET_DEPTH = 100
_MAX_COEFFICIENT = 1 << 66
_MAX_DEGREE = 32
_CANCELLED_QUOTIENTS = 16


class TooComplicatedError(IRError):
    """A size would pass the limits on expressions."""

    def __init__(self) -> None:
        super().__init__("the size is too complicated; fix the input's sizes with --input")


@dataclass(frozen=True)
class _Symbol:
    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class _Quotient:
    numerator: Dim
    denominator: Dim

    def __str__(self) -> str:
        return f"({_grouped(self.numerator)}//{_grouped(self.denominator)})"


@dataclass(frozen=True)
class _Maximum:
    choices: tuple[Dim, ...]

    def __str__(self) -> str:
        return f"max({','.join(map(str, self.choices))})"


_Atom: TypeAlias = _Symbol | _Quotient | _Maximum
_Monomial: TypeAlias = tuple[_Atom, ...]
_Term: TypeAlias = tuple[_Monomial, int]


class FreeSize:
    """A size that is known only at run time. Build one from `symbol` and + - * // %."""

    __slots__ = ("_terms", "_text")

    def __init__(self, terms: tuple[_Term, ...]) -> None:
        self._terms = terms
        self._text = _as_text(terms)

    @property
    def name(self) -> str | None:
        """The symbol's name, if this is a bare symbol."""
        atom = _sole_atom(self)
        return atom.name if isinstance(atom, _Symbol) else None

    def __add__(self, other: Dim) -> Dim:
        return _sum(self, _plain(other))

    def __mul__(self, other: Dim) -> Dim:
        return _product(self, _plain(other))

    def __radd__(self, other: Dim) -> Dim:
        return self + other

    def __rmul__(self, other: Dim) -> Dim:
        return self * other

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _divide(self, _plain(other))

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divide(_plain(other), self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * (self // other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)

    def __repr__(self) -> str:
        return self._text

    # The text of a normal form is unique, and comparing it does not recurse.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, FreeSize) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


Dim: TypeAlias = int | FreeSize
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str) -> FreeSize:
    """The free size called `name`. Sizes of one name are equal throughout a graph."""
    if not name.removeprefix(DATA_DEPENDENT).isidentifier():
        raise IRError(f"a free size is named by a word, not by {name!r}")
    return _of_atom(_Symbol(name))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ceil_div(numerator: Dim, denominator: Dim) -> Dim:
    """Division rounded up, for a positive denominator."""
    return (numerator + denominator - 1) // denominator


def maximum(*dims: Dim, empty: bool = False) -> Dim:
    if len(dims) > MAX_TERMS:
        raise TooComplicatedError
    choices: list[Dim] = []
    for dim in dims:
        atom = _sole_atom(dim)
        for choice in atom.choices if isinstance(atom, _Maximum) else (dim,):
            if not any(always_at_most(choice, kept, empty=empty) for kept in choices):
                choices = [old for old in choices if not always_at_most(old, choice, empty=empty)]
                choices.append(choice)
    return choices[0] if len(choices) == 1 else _of_atom(_Maximum(tuple(sorted(choices, key=str))))


def minimum(*dims: Dim, empty: bool = False) -> Dim:
    return -maximum(*(-dim for dim in dims), empty=empty)


def always_at_most(left: Dim, right: Dim, *, empty: bool = False) -> bool:
    """Whether `left <= right` is certain, with `empty` even for free sizes of 0.

    False means "not known", not "greater".
    """
    gap = right - left
    return bounds(gap, empty=empty)[0] >= 0 if isinstance(gap, FreeSize) else gap >= 0


def may_equal(left: Dim, right: Dim) -> bool:
    """False only if the two differ whatever the free sizes are."""
    return left == right or isinstance(left - right, FreeSize)


def unify(left: Dim, right: Dim) -> Dim:
    """The plainer of two sizes that must be equal for the model to run at all."""
    if left == right:
        return left
    if not may_equal(left, right):
        raise IRError(f"sizes {left} and {right} differ")
    return min(left, right, key=lambda dim: 0 if isinstance(dim, int) else len(str(dim)))


def broadcast(left: Dim, right: Dim) -> Dim:
    """The size that NumPy's broadcasting gives. A free size may turn out to be 1."""
    if left == right or right == 1:
        return left
    if left == 1:
        return right
    if isinstance(left, FreeSize) and isinstance(right, FreeSize):
        return maximum(left, right)
    return unify(left, right)


@_remembered
def bounds(dim: Dim, effort: int = _CANCELLED_QUOTIENTS, empty: bool = False) -> Interval:
    """A lower and an upper bound, either of which may be infinite."""
    if isinstance(dim, int):
        return dim, dim
    low, high = interpret(dim, Intervals(("",) if empty else MAY_BE_EMPTY))
    for term in dim._terms if effort else ():
        match term:
            case ((_Maximum(choices) as peak,), factor) if factor > 0 and len(choices) == 2:
                others = dim - factor * _of_atom(peak)
                low = max(
                    low, *(bounds(others + factor * c, effort // 4, empty)[0] for c in choices)
                )
            case ((_Quotient(numerator, int(step)) as atom,), factor):
                # step * (a // step) is a less a remainder; with a put in, symbols may cancel.
                try:
                    opened = step * (dim - factor * _of_atom(atom)) + factor * numerator
                except TooComplicatedError:
                    break
                least, most = bounds(opened, effort - 1, empty)
                slack = factor * (step - 1)
                if not math.isinf(least):
                    low = max(low, -((max(slack, 0) - least) // step))
                if not math.isinf(most):
                    high = min(high, (most - min(slack, 0)) // step)
                break
    return low, high


def symbols(dim: Dim) -> frozenset[str]:
    """The names of the free sizes that `dim` depends on."""
    return interpret(dim, Symbols()) if isinstance(dim, FreeSize) else frozenset()


def has_free_divisor(dim: Dim) -> bool:
    return re.search(r"//\D", str(dim)) is not None


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """Put in the given values; other symbols stay free."""
    return dim if isinstance(dim, int) else interpret(dim, _Substitution(values))


class SizeAlgebra(Protocol[T]):
    """The operations that compute a size. A backend implements them to emit run-time code."""

    def constant(self, value: int) -> T: ...
    def symbol(self, name: str) -> T: ...
    def add(self, left: T, right: T) -> T: ...
    def multiply(self, left: T, right: T) -> T: ...
    def floor_divide(self, left: T, right: T) -> T: ...
    def maximum(self, left: T, right: T) -> T: ...


def interpret(dim: Dim, algebra: SizeAlgebra[T]) -> T:
    """Compute `dim` with the operations of `algebra`."""

    def of_atom(atom: _Atom) -> T:
        if isinstance(atom, _Symbol):
            return algebra.symbol(atom.name)
        if isinstance(atom, _Quotient):
            numerator = interpret(atom.numerator, algebra)
            return algebra.floor_divide(numerator, interpret(atom.denominator, algebra))
        return reduce(algebra.maximum, (interpret(choice, algebra) for choice in atom.choices))

    def of_term(monomial: _Monomial, coefficient: int) -> T:
        factors = [of_atom(atom) for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(algebra.constant(coefficient))
        return reduce(algebra.multiply, factors)

    return reduce(algebra.add, (of_term(*term) for term in _terms(dim)))


def _plain(dim: Dim) -> Dim:
    return dim if isinstance(dim, FreeSize) else int(dim)


@_remembered
def _sum(left: FreeSize, right: Dim) -> Dim:
    return _polynomial([*left._terms, *_terms(right)])


@_remembered
def _product(left: FreeSize, right: Dim) -> Dim:
    if len(left._terms) * len(_terms(right)) > MAX_TERMS:
        raise TooComplicatedError
    return _polynomial(
        (tuple(sorted(first + second, key=str)), a * b)
        for first, a in left._terms
        for second, b in _terms(right)
    )


def _terms(dim: Dim) -> tuple[_Term, ...]:
    return dim._terms if isinstance(dim, FreeSize) else (((), int(dim)),)


def _as_text(terms: tuple[_Term, ...]) -> str:
    text = ""
    for monomial, coefficient in terms:
        if abs(coefficient) > _MAX_COEFFICIENT or len(monomial) > _MAX_DEGREE:
            raise TooComplicatedError
        factors = [str(atom) for atom in monomial]
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, str(abs(coefficient)))
        text += ("-" if coefficient < 0 else "+") + "*".join(factors)
    if len(terms) > MAX_TERMS or len(text) > MAX_TEXT_LENGTH or _nests_too_deeply(text):
        raise TooComplicatedError
    return text.removeprefix("+")


def _nests_too_deeply(text: str) -> bool:
    steps = (1 if character == "(" else -1 for character in text if character in "()")
    return text.count("(") > MAX_BRACKET_DEPTH and max(accumulate(steps)) > MAX_BRACKET_DEPTH


def _of_atom(atom: _Atom) -> FreeSize:
    return FreeSize((((atom,), 1),))


def _sole_atom(dim: Dim) -> _Atom | None:
    match _terms(dim):
        case (((atom,), 1),):
            return atom
    return None


def _grouped(dim: Dim) -> str:
    return str(dim) if isinstance(dim, int) or _sole_atom(dim) else f"({dim})"


def _polynomial(terms: Iterable[_Term]) -> Dim:
    totals: dict[_Monomial, int] = defaultdict(int)
    for monomial, coefficient in terms:
        totals[monomial] += coefficient
    kept = [term for term in totals.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return totals[()]
    return FreeSize(tuple(sorted(kept, key=lambda term: (-len(term[0]), *map(str, term[0])))))


@_remembered
def _divide(numerator: Dim, denominator: Dim) -> Dim:
    if isinstance(denominator, FreeSize):
        exact = _divide_exactly(numerator, denominator)
        return _of_atom(_Quotient(numerator, denominator)) if exact is None else exact
    if denominator == 0:
        raise IRError(f"the size {numerator} is divided by zero")
    if denominator < 0:
        return _divide(-numerator, -denominator)
    terms = _terms(numerator)
    whole = _polynomial((monomial, a // denominator) for monomial, a in terms)
    rest = _polynomial((monomial, a % denominator) for monomial, a in terms)
    return whole + _divide_remainder(rest, int(denominator))


def _divide_remainder(rest: Dim, denominator: int) -> Dim:
    """Divide a polynomial whose coefficients all lie in [0, denominator)."""
    if isinstance(rest, int):
        return 0
    common = math.gcd(denominator, *(a for monomial, a in rest._terms if monomial))
    if common > 1:
        reduced = _polynomial((monomial, a // common) for monomial, a in rest._terms)
        return reduced // (denominator // common)
    for term in rest._terms:
        match term:
            case ((_Quotient(inner, int(step)) as atom,), 1):
                # (a // s + b) // d is (a + s * b) // (s * d): strides collapse into one division.
                return (inner + step * (rest - _of_atom(atom))) // (step * denominator)
    return _of_atom(_Quotient(rest, denominator))


def _divide_exactly(numerator: Dim, denominator: FreeSize) -> Dim | None:
    """Long division of polynomials, or None if something remains."""
    leading, scale = denominator._terms[0]
    quotient: Dim = 0
    for _ in range(MAX_TERMS):
        if numerator == 0:
            return quotient
        monomial, coefficient = _terms(numerator)[0]
        factors = list(monomial)
        for atom in leading:
            if atom not in factors:
                return None
            factors.remove(atom)
        if coefficient % scale:
            return None
        step = _polynomial([(tuple(factors), coefficient // scale)])
        quotient, numerator = quotient + step, numerator - step * denominator
    return None


@dataclass(frozen=True)
class _Substitution:
    values: Mapping[str, Dim]

    def constant(self, value: int) -> Dim:
        return value

    def symbol(self, name: str) -> Dim:
        return self.values[name] if name in self.values else symbol(name)

    def add(self, left: Dim, right: Dim) -> Dim:
        return left + right

    def multiply(self, left: Dim, right: Dim) -> Dim:
        return left * right

    def floor_divide(self, left: Dim, right: Dim) -> Dim:
        return _divide(left, right)

    def maximum(self, left: Dim, right: Dim) -> Dim:
        return maximum(left, right, empty=True)


def typical(size: Dim) -> int:
    """A guess at a size, for choices that affect speed and memory but never results."""
    return cast(int, substitute(size, dict.fromkeys(symbols(size), _TYPICAL_SIZE)))
