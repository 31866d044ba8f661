"""Reading an LSTM, GRU or simple cell out of the body of a loop, however its gates are split."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple, TypeVar

from irgraph import Builder, Value, ops
from irgraph.ir import dims

_BinaryT = TypeVar("_BinaryT", bound=ops.Binary)

_MAX_TERMS = 16

_PLAIN_ACTIVATIONS = {
    ops.Sigmoid: "sigmoid",
    ops.Tanh: "tanh",
    ops.Relu: "relu",
    ops.Softplus: "softplus",
    ops.Softsign: "softsign",
}


class Cell(NamedTuple):
    """A recurrent op of this kind reads `x`, and has these weights and attributes."""

    kind: type[ops.Recurrent]
    x: Value
    fields: Mapping[str, Any]


class _Columns(NamedTuple):
    """The columns of a matrix from `start` on, as many as the cell has units."""

    matrix: Value
    start: int = 0


@dataclass
class _Sum:
    """Matrix products by their left operand, biases, and terms that are neither."""

    weights: dict[Value, Value] = field(default_factory=dict)
    biases: list[Value] = field(default_factory=list)
    others: list[_Columns] = field(default_factory=list)


def plain(value: Value) -> Value:
    while relabel := value.producer(ops.Relabel):
        value = relabel.x
    return value


def _either_way(value: Value, kind: type[_BinaryT]) -> list[tuple[Value, Value]]:
    """The operands of a commutative op, in both orders."""
    op = plain(value).producer(kind)
    return [] if op is None else [(plain(op.x), plain(op.y)), (plain(op.y), plain(op.x))]


def _factors(value: Value, known: Value) -> list[Value]:
    """What multiplies `known` to give the value."""
    return [left for left, right in _either_way(value, ops.Mul) if right is known]


def _activation_name(value: Value) -> str:
    match value.node and value.node.op:
        case ops.HardSigmoid(alpha=alpha, beta=0.5) if math.isclose(alpha, 0.2, rel_tol=1e-6):
            return "hard_sigmoid_0.2"
        case ops.HardSigmoid(alpha=alpha, beta=0.5) if math.isclose(alpha, 1 / 6, rel_tol=1e-6):
            return "hard_sigmoid"
        case ops.LeakyRelu(alpha=alpha) if math.isclose(alpha, 0.2, rel_tol=1e-6):
            return "leaky_relu_0.2"
        case ops.Elu(alpha=1):
            return "elu"
        case ops.Unary() as op:
            return _PLAIN_ACTIVATIONS.get(type(op), "linear")
    return "linear"


class CellReader:
    """Finds the cell that updates a state. Weights are put together by `b`, outside the loop."""

    def __init__(self, b: Builder, captures: Mapping[Value, Value], h: Value, units: int) -> None:
        self._b = b
        self._captures = captures
        self._h = h
        self._units = units

    def simple(self, new_h: Value) -> Iterator[Cell]:
        activation, argument = self._gate(new_h)
        yield from self._cell(ops.RNN, [self._sum(argument)], activation=activation)

    def lstm(self, new_h: Value, c: Value, new_c: Value) -> Iterator[Cell]:
        """c = f * c + i * candidate, and h = o * activation(c)."""
        for output, squashed in _either_way(new_h, ops.Mul):
            activation, argument = self._gate(squashed)
            if self._unsliced(argument) != _Columns(new_c):
                continue
            for kept, added in _either_way(new_c, ops.Add):
                for forget in _factors(kept, c):
                    for admit, candidate in _either_way(added, ops.Mul):
                        gates = [self._gate(each) for each in (admit, forget, candidate, output)]
                        gate = gates[0][0]
                        if [name for name, _ in gates] == [gate, gate, activation, gate]:
                            sums = [self._sum(columns) for _, columns in gates]
                            names = {"activation": activation, "gate_activation": gate}
                            yield from self._cell(ops.LSTM, sums, **names)

    def gru(self, new_h: Value) -> Iterator[Cell]:
        """h = z * h + (1 - z) * candidate."""
        for kept, added in _either_way(new_h, ops.Add):
            for z in _factors(kept, self._h):
                for rest, candidate in _either_way(added, ops.Mul):
                    complement = rest.producer(ops.Sub)
                    if complement and plain(complement.y) is z and _is_one(complement.x):
                        yield from self._gru(z, candidate)

    def _gru(self, z: Value, candidate: Value) -> Iterator[Cell]:
        gate, update = self._gate(z)
        activation, argument = self._gate(candidate)
        for r, total, recurrent_bias in self._resets(self._sum(argument)):
            name, reset = self._gate(r)
            if name == gate:
                yield from self._cell(
                    ops.GRU,
                    [self._sum(update), self._sum(reset), total],
                    activation=activation,
                    gate_activation=gate,
                    reset_after=recurrent_bias is not None,
                    recurrent_bias=recurrent_bias,
                )

    def _resets(self, total: _Sum) -> Iterator[tuple[Value, _Sum, Value | None]]:
        """The reset gate, the candidate's sum without it, and the bias that it scales, if any."""
        if self._h in total.weights:
            return
        for source in total.weights:
            for r in _factors(source, self._h):
                weights = {self._h if k is source else k: w for k, w in total.weights.items()}
                yield r, _Sum(weights, total.biases, total.others), None
        if len(total.others) == 1 and total.others[0].matrix.shape[1:] == (self._units,):
            for r, recurrent in _either_way(total.others[0].matrix, ops.Mul):
                inner = self._sum(_Columns(recurrent))
                if list(inner.weights) == [self._h] and not inner.others:
                    bias = self._b.concat([self._bias(each) for each in (_Sum(), _Sum(), inner)], 0)
                    yield r, _Sum(total.weights | inner.weights, total.biases), bias

    def _cell(self, kind: type[ops.Recurrent], sums: Sequence[_Sum], **more: Any) -> Iterator[Cell]:
        """The cell, if each gate is a sum of just one x and h."""
        b = self._b
        x = next((source for source in sums[0].weights if source is not self._h), None)
        if x and all(set(total.weights) == {x, self._h} and not total.others for total in sums):
            weights = {
                "weight": b.concat([total.weights[x] for total in sums], 1),
                "recurrent_weight": b.concat([total.weights[self._h] for total in sums], 1),
                "bias": b.concat([self._bias(total) for total in sums], 0),
            }
            yield Cell(kind, x, weights | more)

    def _unsliced(self, columns: _Columns) -> _Columns:
        matrix, start = plain(columns.matrix), columns.start
        while (cut := matrix.producer(ops.Slice)) and (cut.axes, cut.steps) == ((1,), (1,)):
            first = cut.starts[0] or 0
            if (
                not isinstance(first, int)
                or first < 0
                or not self._is_wide(_Columns(matrix, start))
            ):
                break
            matrix, start = plain(cut.x), start + first
        return _Columns(matrix, start)

    def _gate(self, value: Value) -> tuple[str, _Columns]:
        """An activation's name and its argument. It may be applied to several gates at once."""
        matrix, start = self._unsliced(_Columns(value))
        name, op = _activation_name(matrix), matrix.producer(ops.Unary)
        return name, _Columns(op.x if op and name != "linear" else matrix, start)

    def _is_wide(self, columns: _Columns) -> bool:
        """False for a single column that is broadcast to all the units."""
        matrix, start = columns
        return matrix.rank == 2 and dims.always_at_most(start + self._units, matrix.shape[1])

    def _bias(self, total: _Sum) -> Value:
        return reduce(self._b.add, total.biases, self._b.full([self._units], 0, self._h.dtype))

    def _sum(self, columns: _Columns) -> _Sum:
        total = _Sum()
        terms = [columns]
        for term in terms:
            matrix, start = term = self._unsliced(term)
            add = matrix.producer(ops.Add)
            if add and len(terms) < _MAX_TERMS:
                terms += [_Columns(add.x, start), _Columns(add.y, start)]
            elif (bias := self._vector(term)) is not None:
                total.biases.append(bias)
            elif not self._add_product(total, term):
                total.others.append(term)
        return total

    def _add_product(self, total: _Sum, term: _Columns) -> bool:
        b, op = self._b, term.matrix.producer(ops.Dense) or term.matrix.producer(ops.MatMul)
        weight = outside(b, self._captures, op.operands[1]) if op else None
        if op is None or weight is None or not self._is_wide(term):
            return False
        if isinstance(op, ops.Dense):
            weight = b.reorder(weight, op.weight_layout, "IO")
            if op.bias is not None:
                if (bias := self._vector(_Columns(op.bias, term.start))) is None:
                    return False
                total.biases.append(bias)
        # TensorFlow's own cells multiply x and h, side by side, by one matrix.
        joined = plain(op.x).producer(ops.Concat)
        sources = list(map(plain, joined.values if joined and joined.axis == 1 else [op.x]))
        columns = b.narrow(weight, 1, term.start, self._units)
        blocks = b.split(columns, 0, [source.shape[1] for source in sources])
        for source, block in zip(sources, blocks, strict=True):
            known = total.weights.get(source)
            total.weights[source] = block if known is None else b.add(known, block)
        return True

    def _vector(self, term: _Columns) -> Value | None:
        """A bias: one number, or one row, that is the same in each step."""
        row = outside(self._b, self._captures, term.matrix)
        if row is None or row.shape[:-1] not in ((), (1,)):
            return None
        row = self._b.reshape(row, [-1])
        return row if row.shape == (1,) else self._b.narrow(row, 0, term.start, self._units)


def outside(b: Builder, captures: Mapping[Value, Value], value: Value) -> Value | None:
    """A value of the body that is the same in each step, as seen from outside the loop."""
    constant = plain(value).producer(ops.Constant) or plain(value).producer(ops.Sizes)
    return b.emit(constant) if constant else captures.get(plain(value))


def _is_one(value: Value) -> bool:
    return ops.constant_scalar(value) == 1
