"""The operators that run other subgraphs, or use resource variables and hash tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas.indexing import look_up
from irgraph.frontends.tflite.model.records import Operator
from irgraph.frontends.tflite.walk.operators import Item
from irgraph.frontends.tflite.walk.scope import Scope, Skipped
from irgraph.frontends.tflite.walk.states import Variables
from irgraph.ir.graph import Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


def _handle(scope: Scope, operator: Operator) -> list[Item]:
    return [operator.variable]


def _read(scope: Scope, operator: Operator, handle: str) -> list[Item]:
    if handle not in scope.variables:
        raise Skipped if scope.walk.refusals else UnsupportedError("it has no initial value")
    return [scope.variables[handle]]


def _assign(scope: Scope, operator: Operator, handle: Item, x: Item) -> list[Item]:
    if not (isinstance(handle, str) and isinstance(x, Value)):
        raise UnsupportedError("only a tensor of real numbers can be assigned to a variable")
    old = scope.variables.get(handle, x)
    if not old.type.with_axes("").agrees_with(x.type):
        raise UnsupportedError(f"the variable changes from {old.type} to {x.type}")
    scope.variables[handle] = x
    return []


def _fill(scope: Scope, operator: Operator, handle: str, keys: Value, values: Value) -> list[Item]:
    """A table is filled once, and later imports do nothing."""
    listed, meanings = ops.constant_tensor(keys), ops.constant_tensor(values)
    if not (listed and meanings and scope.b.graph is scope.walk.states.graph):
        raise UnsupportedError("a table must be filled with constants, outside branches and loops")
    if len(listed.shape) != 1 or listed.shape != meanings.shape:
        raise UnsupportedError("its keys and values must be vectors of one length")
    scope.walk.tables.setdefault(handle, (listed, meanings))
    return []


def _table(scope: Scope, handle: str) -> tuple[Tensor, Tensor]:
    if handle not in scope.walk.tables:
        raise Skipped if scope.walk.refusals else UnsupportedError("nothing has filled its table")
    return scope.walk.tables[handle]


def _find(scope: Scope, operator: Operator, handle: str, x: Value, default: Value) -> list[Item]:
    b, (keys, values) = scope.b, _table(scope, handle)
    first = b.index(b.reshape(default, [-1]), 0, 0)
    return [look_up(b, x, keys.load(), b.constant(values), first)]


def _size(scope: Scope, operator: Operator, handle: str) -> list[Item]:
    return [scope.b.constant([np.unique(_table(scope, handle)[0].load()).size], DType.I64)]


def _initialise(scope: Scope, operator: Operator) -> list[Item]:
    if scope.depth or any(isinstance(each, str) for each in scope.variables):
        raise UnsupportedError("it must come before any use of a variable")
    initial: Variables = {}
    scope.call(operator.subgraphs[0], scope.b, [], initial)
    for name, value in initial.items():
        scope.variables[name] = scope.walk.states.initialise(str(name), value)
    return []


def _composite(scope: Scope, operator: Operator, *arguments: Item) -> list[Item]:
    return scope.call(operator.subgraphs[0], scope.b, arguments, scope.variables)


class _Carried:
    """The variables that a branch or a loop may assign. They travel after its own values."""

    def __init__(self, scope: Scope, operator: Operator) -> None:
        self._outer = scope.variables
        names = [name for name in scope.variables if scope.walk.states.may_change(name)]
        assigns = names and scope.walk.model.runs(operator, "ASSIGN_VARIABLE")
        self._names = names if assigns else []

    def pack(self, items: Iterable[Item], variables: Variables) -> list[Value]:
        if variables.keys() != self._outer.keys():
            raise UnsupportedError("it assigns a variable that has no initial value")
        return [*map(_real, items), *(variables[name] for name in self._names)]

    def unpack(self, values: Sequence[Value], variables: Variables) -> Sequence[Value]:
        own = len(values) - len(self._names)
        variables.update(zip(self._names, values[own:], strict=True))
        return values[:own]


def _real(item: Item) -> Value:
    if not isinstance(item, Value):
        raise UnsupportedError("a branch or a loop can only give tensors of real numbers")
    return item


def _branch(scope: Scope, operator: Operator, condition: Value, *arguments: Item) -> Sequence[Item]:
    carried = _Carried(scope, operator)

    def side(index: int, b: Builder) -> list[Value]:
        variables = dict(scope.variables)
        results = scope.call(operator.subgraphs[index], b, arguments, variables)
        return carried.pack(results, variables)

    results = scope.b.cond(condition, lambda b: side(0, b), lambda b: side(1, b))
    return carried.unpack(results, scope.variables)


def _loop(scope: Scope, operator: Operator, *initial: Item) -> list[Item]:
    (test, step), carried = operator.subgraphs, _Carried(scope, operator)
    body = scope.walk.model.subgraphs[step]
    # What the body hands on untouched stays outside, where it may be known to be a constant.
    ends = zip(body.inputs, body.outputs, initial, strict=True)
    moving = [at for at, (first, last, _) in enumerate(ends) if first is not last]

    def arguments(states: Sequence[Value], variables: Variables) -> list[Item]:
        own = dict(zip(moving, carried.unpack(states, variables), strict=True))
        return [own.get(at, item) for at, item in enumerate(initial)]

    def holds(b: Builder, states: Sequence[Value]) -> Value:
        variables = dict(scope.variables)
        given, before = arguments(states, variables), dict(variables)
        (answer,) = scope.call(test, b, given, variables)
        if variables != before:
            raise UnsupportedError("its condition assigns a variable")
        return _real(answer)

    def turn(b: Builder, states: Sequence[Value]) -> list[Value]:
        variables = dict(scope.variables)
        results = scope.call(step, b, arguments(states, variables), variables)
        return carried.pack((results[at] for at in moving), variables)

    first = carried.pack((initial[at] for at in moving), scope.variables)
    return arguments(scope.b.while_loop(holds, turn, first), scope.variables)


HANDLERS: dict[str, Callable[..., Sequence[Item]]] = {
    "ASSIGN_VARIABLE": _assign,
    "CALL_ONCE": _initialise,
    "HASHTABLE": _handle,
    "HASHTABLE_FIND": _find,
    "HASHTABLE_IMPORT": _fill,
    "HASHTABLE_SIZE": _size,
    "IF": _branch,
    "READ_VARIABLE": _read,
    "STABLEHLO_COMPOSITE": _composite,
    "VAR_HANDLE": _handle,
    "WHILE": _loop,
}
