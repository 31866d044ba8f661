"""From the body of a counting while loop to a `Scan`.

The counters go. What they read from outside becomes the sequences, and what they write the outputs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce

from irgraph import ops
from irgraph.frontends.common.traversal import reachable
from irgraph.frontends.tensorflow.control_flow.counters import (
    Counter,
    NoScanError,
    count_steps,
    find_counters,
)
from irgraph.frontends.tensorflow.control_flow.frames import SourceLoop
from irgraph.frontends.tensorflow.model.records import Stored
from irgraph.frontends.tensorflow.scopes.lists import Collector, Element, Rows, TensorList
from irgraph.frontends.tensorflow.scopes.scope import Failed, Item, Scope, Steps
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Graph, Origin, Value
from irgraph.ir.types import DType
from irgraph.ops.regions import FLAG, needed_inputs, symbols_in
from irgraph.transform.builder import Builder
from irgraph.transform.control_flow import local_symbols
from irgraph.transform.dead_code import remove_dead_code
from irgraph.transform.sizes import known_scalar


def run_as_scan(
    scope: Scope, loop: SourceLoop, initial: Mapping[int, Item]
) -> Steps[dict[int, Item] | None]:
    """The last items of the variables, or None if the loop is no Scan."""
    body = _LoopBody(scope.b)
    current: dict[int, Item] = {}
    for position, item in initial.items():
        if isinstance(item, TensorList):
            current[position] = Collector(item, grows=item.grows)
        elif isinstance(item, Failed):
            current[position] = item
        elif isinstance(item, Value | Stored) and 0 not in scope.value(item).shape:
            current[position] = body.state(scope.value(item))
        else:
            return None
    inner = loop.open(scope, loop.body, current, body.b)
    test = inner if loop.test is loop.body else loop.open(scope, loop.test, current, body.b)
    condition = inner.operand((yield test, loop.condition))
    turned = yield from loop.turn(inner, list(current))
    updated = {at: inner.operand(item) for at, item in turned.items()}
    scope.b.origin = body.b.origin = Origin(loop.node.name, loop.node.op)
    results: dict[int, Item] = dict.fromkeys(current, Failed())
    with suppress(NoScanError):
        if isinstance(condition, Value) and condition.type == FLAG:
            results |= _close(body, condition, current, updated)
            unchanged = (at for at in current if updated[at] is current[at])
            return results | {at: initial[at] for at in unchanged}
    return None


def _close(
    body: _LoopBody, condition: Value, current: Mapping[int, Item], updated: Mapping[int, Item]
) -> dict[int, Item]:
    """The results for the variables that did not fail, unless they depend on one that did."""
    states, lists = {}, {}
    for position, before in current.items():
        match before, updated[position]:
            case Value(), Value() as after:
                states[position] = before, body.b.inside(after)
            case Collector(), Collector() as after if after.before is before.before:
                element = after.element and body.b.inside(after.element)
                lists[position] = replace(after, element=element)
            case (Failed(), _) | (_, Failed()):
                pass
            case _:
                raise NoScanError
    results = body.close(condition, dict(states.values()), list(lists.values()))
    return dict(zip([*states, *lists], results, strict=True))


class _LoopBody:
    """The body as it is built. Each mapping is from one of its inputs to the value outside."""

    def __init__(self, outer: Builder) -> None:
        self.b = outer.region("step")
        self._outer = outer
        self._states: dict[Value, Value] = {}
        self._sequences: dict[Value, Value] = {}
        self._replaced: dict[Value, Value] = {}

    @property
    def _captures(self) -> dict[Value, Value]:
        return {self.b.inside(value): value for value in self.b.captures}

    def state(self, initial: Value) -> Value:
        state = self.b.input("", initial.type)
        self._states[state] = initial
        return state

    def close(
        self, condition: Value, updates: Mapping[Value, Value], lists: Sequence[Collector]
    ) -> list[Value | TensorList]:
        """Emit the loop, and give the last value of each updated state and then of each list."""
        hidden = local_symbols(self.b)
        if not all(self._keeps_type(*pair) for pair in updates.items()):
            raise NoScanError
        if not all(_stays_even(each, hidden) for each in lists):
            raise NoScanError
        counters = find_counters(self.b.graph, self._states, updates)
        steps, early_ends = count_steps(condition, counters, self._captures)
        if steps == 0:
            return [*(self._states[state] for state in updates), *(each.before for each in lists)]
        self._read_sequences(counters, steps, may_end_early=bool(early_ends))
        carried = {s: self._now(u) for s, u in updates.items() if early_ends or s not in counters}
        elements = [self._now(each.element) for each in lists if each.element is not None]
        marks: list[Value] = []
        if early_ends:
            # The loop takes all its steps, and those after its end change nothing.
            running = reduce(partial(self.b.binary, ops.And), early_ends)
            carried = {s: self.b.where(running, update, s) for s, update in carried.items()}
            elements = [self.b.where(running, element, 0) for element in elements]
            marks = [self.b.cast(running, DType.I64)] if elements else []
        results = self._emit(carried, elements + marks)
        written = results.pop() if marks else self._outer.full([steps], 1, DType.I64)
        last = dict(zip(carried, results, strict=False))
        last_updates = {update: last[state] for state, update in carried.items()}
        stacks = zip(elements, results[len(carried) :], strict=True)
        finals: list[Value | TensorList] = [
            last.get(state) or self._outer.sizes(counters[state].at(steps), state.dtype)
            for state in updates
        ]
        for each in lists:
            if each.element is None:
                finals.append(each.before)
                continue
            element, stack = next(stacks)
            position = None if each.index is None else counters.get(each.index)
            is_fresh = each.before.rows is None and not (each.grows or each.before.grows)
            if early_ends and not (position and is_fresh):
                raise NoScanError
            rows = Rows(stack, written)
            finals.append(self._filled(each, position, rows, last_updates.get(element)))
        return finals

    def _keeps_type(self, state: Value, update: Value) -> bool:
        if (state.dtype, state.shape[1:]) != (update.dtype, update.shape[1:]):
            return False
        if state.shape == update.shape:
            return True
        # A recurrent state and its sequence may have different names for one batch size, which
        # TensorFlow never compares.
        body = self.b.graph
        if state.rank < 2 or not needed_inputs(body, [update], {})[body.inputs.index(state)]:
            return False
        before, after = state.shape[0], update.shape[0]
        return _may_be_one_batch(before, after) and after in _paired_sizes(body, before)

    def _now(self, value: Value) -> Value:
        return self._replaced.get(value, value)

    def _step_through(self, value: Value, sequence: Value) -> None:
        element = self.b.input("", ops.Scan.element_type(sequence.type))
        self._sequences[element] = sequence
        self._replaced[value] = element
        self.b.graph.replace(value, element)

    def _read_sequences(
        self, counters: Mapping[Value, Counter], steps: Dim, may_end_early: bool
    ) -> None:
        outer, captures = self._outer, self._captures
        for node in self.b.graph:
            read = node.op
            if isinstance(read, ops.Gather) and read.x in captures and read.indices in counters:
                counter = counters[read.indices]
                rows = outer.move_axis(captures[read.x], read.axis, 0)
                if may_end_early and (counter, rows.shape[0]) != (Counter(0, 1), steps):
                    raise NoScanError
                self._step_through(node.result, _rows_at(outer, rows, counter, steps))
        if may_end_early and not self._sequences:
            raise NoScanError
        for state in self._states:
            if state in counters:
                positions = _positions(outer, counters[state], steps)
                self._step_through(state, outer.cast(positions, state.dtype))

    def _emit(self, carried: Mapping[Value, Value], elements: list[Value]) -> list[Value]:
        if not carried and not elements:
            return []
        body = self.b.graph
        self.b.close(next=carried.values(), output=elements)
        remove_dead_code(body)
        if any(state.user_count for state in self._states if state not in carried):
            raise NoScanError
        groups = {"state": carried, "element": self._sequences, "outer": self._captures}
        body.inputs = [value for group in groups.values() for value in group]
        for kind, group in groups.items():
            for index, value in enumerate(group):
                value.name = f"{kind}{index}"
        states = tuple(self._states[state] for state in carried)
        sequences, captures = tuple(self._sequences.values()), tuple(self.b.captures)
        return list(self._outer.emit_all(ops.Scan(states, sequences, captures, body)))

    def _filled(
        self, written: Collector, position: Counter | None, stack: Rows, last: Value | None
    ) -> TensorList:
        """The list after the loop. `last` is the last of the stack, if a state holds it too."""
        b, steps = self._outer, stack.values.shape[0]
        before = replace(written.before, grows=written.before.grows or written.grows)
        if written.index is None:
            return before.with_rows(b, before.length, stack)
        if position and position.step == 1:
            return before.with_rows(b, position.start, stack)
        if position and position.step == -1:
            backwards = Rows(*(b.slice(part, 0, step=-1) for part in stack))
            return before.with_rows(b, position.at(steps - 1), backwards)
        fixed = known_scalar(written.index)
        if fixed is None or not dims.always_at_most(1, steps):
            raise NoScanError
        last = last or b.index(stack.values, 0, -1)
        return before.with_rows(b, fixed, Rows.of(b, b.expand_dims(last, 0)))


def _positions(b: Builder, counter: Counter, steps: Dim) -> Value:
    positions = b.emit(ops.Range(steps))
    positions = positions if counter.step == 1 else b.mul(positions, counter.step)
    return positions if counter.start == 0 else b.add(positions, counter.start)


def _rows_at(b: Builder, rows: Value, counter: Counter, steps: Dim) -> Value:
    if counter.step == 1:
        return b.narrow(rows, 0, counter.start, steps)
    if counter.step == -1:
        return b.slice(b.narrow(rows, 0, counter.at(steps - 1), steps), 0, step=-1)
    return b.emit(ops.Gather(rows, _positions(b, counter, steps)))


def _stays_even(written: Collector, hidden: set[str]) -> bool:
    if written.element is None:
        return True
    element = Element(written.element.dtype, written.element.shape)
    is_fixed = not hidden & symbols_in([written.element.shape])
    return is_fixed and written.before.element in (None, element)


def _paired_sizes(body: Graph, size: Dim) -> set[Dim]:
    """The leading sizes whose rows the body pairs, directly or not, with rows of this size."""
    meetings = [
        {x.shape[0] for x in (*node.op.operands, y) if x.rank == y.rank > 0} - {1}
        for node in body.walk()
        if isinstance(node.op, ops.Elementwise)
        or (isinstance(node.op, ops.Concat) and node.op.axis != 0)
        for y in node.results
    ]
    return set(reachable([size], lambda one: [n for met in meetings if one in met for n in met]))


def _may_be_one_batch(before: Dim, after: Dim) -> bool:
    names = dims.symbols(before) | dims.symbols(after)
    if before == 1 or not names or any(name.startswith(dims.DATA_DEPENDENT) for name in names):
        return False
    one_name = dict.fromkeys(names, batch := dims.symbol("n"))
    first, second = (dims.substitute(size, one_name) for size in (before, after))
    return (
        first == second or isinstance(second, int) or (isinstance(first, int) and second == batch)
    )
