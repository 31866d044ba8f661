"""From the body of a counting while loop to a `Scan`.

The counters go. What they read from outside becomes the sequences, and what they write the outputs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.control_flow.counters import (
    DATA_DEPENDENT_LOOP,
    Counter,
    count_steps,
    find_counters,
)
from irgraph.frontends.tensorflow.scopes.lists import Collector, TensorList
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder
from irgraph.transform.dead_code import remove_dead_code
from irgraph.transform.sizes import known_scalar


class LoopBody:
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
    ) -> list[Value | TensorList] | None:
        """Emit the loop, and give the last value of each updated state and then of each list.

        None if the body reads a state that has no update.
        """
        for state, update in updates.items():
            _require_same_type(state, update)
        counters = find_counters(self.b.graph, self._states, updates)
        steps, early_ends = count_steps(condition, counters, self._captures)
        if steps == 0:
            return [*(self._states[state] for state in updates), *(each.before for each in lists)]
        self._read_sequences(counters, steps, may_end_early=bool(early_ends))
        carried = {s: self._now(u) for s, u in updates.items() if early_ends or s not in counters}
        elements = [self._now(each.element) for each in lists if each.element is not None]
        if early_ends:
            # The loop takes all its steps, and those after its end change nothing.
            running = reduce(partial(self.b.binary, ops.And), early_ends)
            carried = {s: self.b.where(running, update, s) for s, update in carried.items()}
            elements = [self.b.where(running, element, 0) for element in elements]
        results = self._emit(carried, elements)
        if results is None:
            return None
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
                raise UnsupportedError(DATA_DEPENDENT_LOOP)
            finals.append(self._filled(each, position, stack, last_updates.get(element)))
        return finals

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
                    raise UnsupportedError(DATA_DEPENDENT_LOOP)
                self._step_through(node.result, _rows_at(outer, rows, counter, steps))
        if may_end_early and not self._sequences:
            raise UnsupportedError(DATA_DEPENDENT_LOOP)
        for state in self._states:
            if state in counters:
                positions = _positions(outer, counters[state], steps)
                self._step_through(state, outer.cast(positions, state.dtype))

    def _emit(self, carried: Mapping[Value, Value], elements: list[Value]) -> list[Value] | None:
        if not carried and not elements:
            return []
        body = self.b.graph
        self.b.close(next=carried.values(), output=elements)
        remove_dead_code(body)
        if any(state.user_count for state in self._states if state not in carried):
            return None
        groups = {"state": carried, "element": self._sequences, "outer": self._captures}
        body.inputs = [value for group in groups.values() for value in group]
        for kind, group in groups.items():
            for index, value in enumerate(group):
                value.name = f"{kind}{index}"
        states = tuple(self._states[state] for state in carried)
        sequences, captures = tuple(self._sequences.values()), tuple(self.b.captures)
        return list(self._outer.emit_all(ops.Scan(states, sequences, captures, body)))

    def _filled(
        self, written: Collector, position: Counter | None, stack: Value, last: Value | None
    ) -> TensorList:
        """The list after the loop. `last` is the last of the stack, if a state holds it too."""
        b, steps = self._outer, stack.shape[0]
        before = replace(written.before, grows=written.before.grows or written.grows)
        if written.index is None:
            return before.with_rows(b, before.length, stack)
        if position and position.step == 1:
            return before.with_rows(b, position.start, stack)
        if position and position.step == -1:
            return before.with_rows(b, position.at(steps - 1), b.slice(stack, 0, step=-1))
        fixed = known_scalar(written.index)
        if fixed is None or not dims.always_at_most(1, steps):
            raise UnsupportedError("a loop must write a list in order, one element in each step")
        return before.with_rows(b, fixed, b.expand_dims(last or b.index(stack, 0, -1), 0))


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


def _require_same_type(state: Value, update: Value) -> None:
    """Two inputs may have different names for one batch size, which TensorFlow never compares."""

    def alike(before: Dim, after: Dim) -> bool:
        if isinstance(before, int) != isinstance(after, int):
            return before != 1
        one_name = dict.fromkeys(dims.symbols(before) | dims.symbols(after), dims.symbol("n"))
        return dims.substitute(before, one_name) == dims.substitute(after, one_name)

    same_kind = (state.dtype, state.rank) == (update.dtype, update.rank)
    if not same_kind or not all(map(alike, state.shape, update.shape)):
        raise UnsupportedError(f"a loop variable changes from {state.type} to {update.type}")
