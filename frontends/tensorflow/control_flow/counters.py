"""The integers of a loop that change by a fixed step, and the number of steps that they allow."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from irgraph import ops
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Graph, Value
from irgraph.ir.types import DType
from irgraph.transform.sizes import known_scalar


class NoScanError(Exception):
    """The loop does more than step through sequences, so it has to be a While."""


class Counter(NamedTuple):
    """The scalar start + t * step, in step t of a loop."""

    start: Dim
    step: int

    def at(self, t: Dim) -> Dim:
        return self.start + t * self.step


def find_counters(
    body: Graph, initial: Mapping[Value, Value], updates: Mapping[Value, Value]
) -> dict[Value, Counter]:
    """The states that count, and the scalars that are computed from one by adding or scaling."""
    counters = {}
    for state, update in updates.items():
        match _as_counter(initial[state], {}), _linear(update, {state: Counter(0, 1)}):
            case Counter(start), Counter(int(step), 1) if step:
                counters[state] = Counter(start, step)
    for node in body:
        if counter := _linear(node.result, counters):
            counters[node.result] = counter
    return counters


def _is_index(value: Value) -> bool:
    return value.rank == 0 and value.dtype in (DType.I32, DType.I64)


def _as_counter(value: Value, counters: Mapping[Value, Counter]) -> Counter | None:
    """A size that is known at compile time is a counter with the step 0."""
    size = known_scalar(value) if _is_index(value) else None
    return counters.get(value) if size is None else Counter(size, 0)


def _linear(value: Value, counters: Mapping[Value, Counter]) -> Counter | None:
    if value.node is None or not _is_index(value):
        return None
    op = value.node.op
    result = None
    match op, [_as_counter(operand, counters) for operand in op.operands]:
        case ops.Cast(), [x]:
            result = x
        case ops.Add(), [Counter() as x, Counter() as y]:
            result = Counter(x.start + y.start, x.step + y.step)
        case ops.Sub(), [Counter() as x, Counter() as y]:
            result = Counter(x.start - y.start, x.step - y.step)
        case ops.Mul(), [Counter() as x, Counter(int(k), 0)] | [Counter(int(k), 0), Counter() as x]:
            result = Counter(x.start * k, x.step * k)
    return result if result and result.step else None


def count_steps(
    condition: Value, counters: Mapping[Value, Counter], captures: Collection[Value]
) -> tuple[Dim, list[Value]]:
    """How often a loop runs at most, and the tests against computed limits that may end it sooner.

    The condition must be a conjunction of tests that, once false, stay false.
    """
    counts: list[Dim] = []
    early_ends = []
    tests = [condition]
    for test in tests:
        comparison = test.producer(ops.Less) or test.producer(ops.LessEqual)
        if both := test.producer(ops.And):
            tests += (operand for operand in both.operands if operand not in tests)
        elif (fixed := known_scalar(test)) is not None:
            counts += [] if fixed else [0]
        elif comparison is None:
            raise NoScanError
        else:
            low, high = (_as_counter(value, counters) for value in comparison.operands)
            if low and high and low.step > high.step:
                gap = high.start - low.start + isinstance(comparison, ops.LessEqual)
                turns = dims.ceil_div(gap, low.step - high.step)
                counts.append(dims.maximum(turns, 0, empty=True))
            elif low and low.step > 0 and comparison.y in captures:
                early_ends.append(test)
            else:
                raise NoScanError
    if not counts:
        raise NoScanError
    return dims.minimum(*counts, empty=True), early_ends
