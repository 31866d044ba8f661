"""Loops whose body is a standard cell, or a stack of them, become LSTM, GRU and RNN ops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain
from typing import NamedTuple

from irgraph import Builder, DType, RewritePass, Rewriter, RuleFunction, Value, ops
from irgraph.ir import dims
from irgraph.passes.recurrent_cells import Cell, CellReader, outside, plain

_MAX_STATES = 64
_MAX_MASK_DEPTH = 3
_KEEPS_ZEROS = ops.BroadcastTo, ops.Tile, ops.Rearrangement, ops.ReduceSum


class RaiseRecurrent(RewritePass):
    """Turn a Scan over LSTM, GRU or simple recurrent cells into the ops of those names."""

    def rules(self) -> Iterable[RuleFunction]:
        return [_raise_recurrent]


def _raise_recurrent(op: ops.Scan, b: Rewriter) -> Sequence[Value] | None:
    if not 0 < len(op.states) <= _MAX_STATES:
        return None
    loop = _Loop(op, b)
    while any(map(loop.raise_cell, list(loop.pending))):
        pass
    results = [*map(loop.last, loop.initial), *map(loop.stacked, op.body.outputs[len(op.states) :])]
    found = [value for value in results if value is not None]
    return found if len(found) == len(results) else None


class _Masked(NamedTuple):
    """`new` in the rows where each condition has the wanted truth, and another value elsewhere."""

    new: Value
    conditions: tuple[tuple[Value, bool], ...] = ()


def _per_row(condition: Value) -> Value | None:
    """The condition without its repeats, if it is the same along each row of a matrix."""
    spread = plain(condition).producer(ops.BroadcastTo)
    column = plain(spread.x if spread else condition)
    if column.rank > 2 or column.shape[-1:] not in ((), (1,)):
        return None
    vector = column.producer(ops.Reshape)
    return plain(vector.x) if vector and vector.x.rank <= 1 else column


class _Loop:
    """What is known, outside the loop, about the values of its body. Sequences are time-major."""

    def __init__(self, op: ops.Scan, b: Builder) -> None:
        inputs = iter(op.body.inputs)
        self.initial = {next(inputs): value for value in op.states}
        self._sequences = {next(inputs): value for value in op.sequences}
        self._captures = {next(inputs): value for value in op.captures}
        self._updates = dict(zip(self.initial, op.body.outputs, strict=False))
        self.pending = {state: self._unmask(value, state) for state, value in self._updates.items()}
        """The states that belong to no cell yet."""
        self._op = op
        self._b = b
        self._last: dict[Value, Value] = {}
        self._cells: dict[Value, tuple[Value, Value]] = {}
        """For the new h of each cell: its state, and that state after each step."""
        self._conditions: tuple[tuple[Value, bool], ...] = ()
        self._mask: Value | None = None

    def raise_cell(self, h: Value) -> bool:
        """Emit the cell that has this state as its h, if its input is known."""
        update = self.pending[h]
        if h.rank != 2 or not h.dtype.is_float or not isinstance(units := h.shape[1], int):
            return False
        # Stacked cells hand on their new h before it is masked, which is exact under one mask.
        if self._cells and update.conditions != self._conditions:
            return False
        for cell, states in self._readings(h, units):
            fed = self._cells.get(cell.x)
            x = fed[1] if fed else self._sequences.get(cell.x)
            if x is not None and _same_rows(cell.x, h) and self._adopt_mask(update, x):
                self._emit(cell, x, states)
                return True
        return False

    def _unmask(self, value: Value, other: Value | None) -> _Masked:
        """Take off the choices between a new value and `other`, where None stands for zeros."""

        def is_other(branch: Value) -> bool:
            return self._is_zero(branch) if other is None else plain(branch) is other

        new, conditions = plain(value), []
        while choice := new.producer(ops.Where):
            rows = _per_row(choice.condition)
            if rows is None or not (is_other(choice.x) or is_other(choice.y)):
                break
            conditions.append((rows, is_other(choice.y)))
            new = plain(choice.x if is_other(choice.y) else choice.y)
        return _Masked(new, tuple(conditions))

    def _is_zero(self, value: Value) -> bool:
        value = self._captures.get(value, value)
        while value.node and isinstance(value.node.op, _KEEPS_ZEROS):
            value = value.node.op.x
        array = ops.constant_array(value)
        return array is not None and not array.any()

    def _readings(self, h: Value, units: int) -> Iterator[tuple[Cell, list[Value]]]:
        new_h, conditions = self.pending[h]
        reader = CellReader(self._b, self._captures, h, units)
        yield from ((cell, [h]) for cell in chain(reader.gru(new_h), reader.simple(new_h)))
        for c, update in self.pending.items():
            if c is not h and c.shape == h.shape and update.conditions == conditions:
                yield from ((cell, [h, c]) for cell in reader.lstm(new_h, c, update.new))

    def _adopt_mask(self, update: _Masked, x: Value) -> bool:
        b = self._b
        if update.conditions and not self._cells:
            masks = []
            for condition, wanted in update.conditions:
                if (mask := self._for_all_steps(condition, _MAX_MASK_DEPTH)) is None:
                    return False
                masks.append(mask if wanted else b.emit(ops.Not(mask)))
            self._mask = b.broadcast_to(reduce(partial(b.binary, ops.And), masks), x.shape[:2])
        self._conditions = update.conditions
        return True

    def _for_all_steps(self, value: Value, depth: int) -> Value | None:
        """A value with at most one number for each row, as a matrix of steps by rows."""
        b, value = self._b, plain(value)
        if value in self._sequences:
            return b.reshape(self._sequences[value], (self._sequences[value].shape[0], -1))
        if (fixed := outside(b, self._captures, value)) is not None:
            return b.reshape(fixed, (1, -1))
        op = value.producer(ops.Elementwise)
        if op is None or not depth or any(x.rank not in (0, value.rank) for x in op.operands):
            return None
        operands = {x: found for x in op.operands if (found := self._for_all_steps(x, depth - 1))}
        is_known = len(operands) == len(set(op.operands))
        return b.emit(op.map_operands(operands.__getitem__)) if is_known else None

    def _emit(self, cell: Cell, x: Value, states: Sequence[Value]) -> None:
        b = self._b
        fields = dict(cell.fields)
        for name, state in zip(("initial_h", "initial_c"), states, strict=False):
            fields[name] = None if self._is_zero(self.initial[state]) else self.initial[state]
        mask = None if self._mask is None else b.move_axis(self._mask, 0, 1)
        recurrent = cell.kind(b.move_axis(x, 0, 1), **fields, mask=mask, reverse=self._op.reverse)
        b.relabel = True
        history, *last = b.emit_all(recurrent)
        self._cells[self.pending[states[0]].new] = states[0], b.move_axis(history, 1, 0)
        for state, value in zip(states, last, strict=True):
            self._last[state] = value
            del self.pending[state]

    def _follows(self, state: Value) -> Value | None:
        """The new h that a state takes in each step. Keras carries its last output beside its h."""
        new, conditions = self._unmask(self._updates[state], state)
        return new if new in self._cells and conditions == self._conditions else None

    def _twin(self, state: Value) -> Value | None:
        """The h that a state always equals."""
        if (new := self._follows(state)) is None:
            return None
        h = self._cells[new][0]
        start_alike = all(self._is_zero(self.initial[each]) for each in (state, h))
        return h if state is h or start_alike or self._mask is None else None

    def last(self, state: Value) -> Value | None:
        """The state after the loop."""
        if last := self._last.get(self._twin(state) or state):
            return last
        stacked = self.stacked(self._updates[state])
        if stacked is None or not dims.always_at_most(1, stacked.shape[0]):
            return None
        return self._b.index(stacked, 0, 0 if self._op.reverse else -1)

    def stacked(self, value: Value) -> Value | None:
        """The value in each step."""
        new, conditions = self._unmask(value, None)
        if new in self._cells and conditions == self._conditions:
            history, b = self._cells[new][1], self._b
            return b.where(b.expand_dims(self._mask, 2), history, 0) if self._mask else history
        for state, update in self._updates.items():
            is_update = self._unmask(value, state) == self._unmask(update, state)
            if is_update and (followed := self._follows(state)):
                return self._history_of(state, self._cells[followed][1])
        return None

    def _history_of(self, state: Value, history: Value) -> Value:
        """A state may start otherwise than its h, and then differs until a step is not masked."""
        if self._mask is None or self._twin(state):
            return history
        b = self._b
        taken = b.emit(ops.CumSum(b.cast(self._mask, DType.F32), 0, False, self._op.reverse))
        return b.where(b.expand_dims(b.less(0, taken), 2), history, self.initial[state])


def _same_rows(x: Value, h: Value) -> bool:
    """One row of x could also be broadcast to many of h."""
    rows = x.shape[0], h.shape[0]
    return x.rank == 2 and dims.may_equal(*rows) and rows.count(1) != 1
