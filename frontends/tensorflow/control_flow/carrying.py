"""Items as the plain tensors that an If or a While hands on, and back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set

from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.convert.operation import Complex
from irgraph.frontends.tensorflow.scopes.lists import AnyList, conformed
from irgraph.frontends.tensorflow.scopes.scope import Item, Scope
from irgraph.ir.graph import Value


def parts_of(scope: Scope, item: Item) -> list[Value]:
    if isinstance(item, AnyList):
        return item.parts
    return list(item) if isinstance(item, Complex) else [scope.value(item)]


def rebuilt(scope: Scope, item: Item, values: Iterator[Value]) -> Item:
    """An item of the same form, made of the next values."""
    parts = [next(values) for _ in parts_of(scope, item)]
    if isinstance(item, AnyList):
        return item.with_parts(parts)
    return Complex(*parts) if isinstance(item, Complex) else parts[0]


def conform(scope: Scope, item: Item, other: Item, hidden: Set[str]) -> Item:
    """The item in a form that the other can take too. Only a list has more than one."""
    if not (isinstance(item, AnyList) and isinstance(other, AnyList)):
        return item
    if item.element is None and other.element is None and item.length != other.length:
        raise UnsupportedError("a list changes its length before anything is written to it")
    return conformed(scope.b, item, other, hidden)


def paired(first: Sequence[Value], second: Sequence[Value]) -> list[tuple[Value, Value]]:
    """The parts of two items that are to become one. Raises unless they differ only in sizes."""
    if [(v.dtype, v.rank) for v in first] != [(v.dtype, v.rank) for v in second]:
        one, other = (" and ".join(str(v.type) for v in parts) for parts in (first, second))
        raise UnsupportedError(f"a tensor is {one} or {other}, but only its sizes may vary")
    return list(zip(first, second, strict=True))
