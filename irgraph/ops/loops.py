"""The one op with a body."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import compress
from typing import TYPE_CHECKING, Self

import numpy as np

from irgraph.ir import dims
from irgraph.ir.axes import UNLABELLED
from irgraph.ir.dims import Dim
from irgraph.ir.evaluation import run
from irgraph.ir.op import Env, Op, graph_work
from irgraph.ir.types import Array, TensorType
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Graph, Value


@record
class Scan(Op):
    """Runs `body` once for each position on axis 0 of the sequences; `Builder.scan` makes one.

    The body takes the states, one element of each sequence, and the captures. It gives the next
    states and any number of outputs, and sees nothing else of the outer graph but its free sizes.
    The results are the last states, then each output stacked in the order of the sequences, also
    when `reverse` runs from the end.
    """

    states: tuple[Value, ...]
    sequences: tuple[Value, ...]
    captures: tuple[Value, ...]
    body: Graph
    reverse: bool = False

    @staticmethod
    def element_type(sequence: TensorType) -> TensorType:
        return TensorType(sequence.dtype, sequence.shape[1:], sequence.axes[1:])

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)

    def map_regions(self, function: Callable[[Graph], Graph]) -> Self:
        return replace(self, body=function(self.body))

    def infer(self) -> tuple[TensorType, ...]:
        scannable = self.sequences and all(value.rank for value in self.sequences)
        self.require(scannable, "a scan needs a sequence, with an axis to step along")
        length = reduce(dims.unify, (value.shape[0] for value in self.sequences))
        states = [value.type for value in self.states]
        elements = [self.element_type(value.type) for value in self.sequences]
        given = [*states, *elements, *(value.type for value in self.captures)]
        self._match(given, self.body.inputs, "take")
        self._match(states, self.body.outputs[: len(states)], "give back")
        outputs = (value.type for value in self.body.outputs[len(states) :])
        stacked = (TensorType(t.dtype, (length, *t.shape), UNLABELLED + t.axes) for t in outputs)
        return (*states, *stacked)

    def _match(self, types: list[TensorType], values: Sequence[Value], verb: str) -> None:
        fits = len(types) == len(values) and all(
            type.with_axes("").agrees_with(value.type)
            for type, value in zip(types, values, strict=True)
        )
        self.require(fits, f"the body must {verb} {types}, not {[v.type for v in values]}")

    def evaluate(self, env: Env) -> tuple[Array, ...]:
        states = [env[value] for value in self.states]
        captures = [env[value] for value in self.captures]
        length = len(env[self.sequences[0]])
        stacks = [
            np.empty((length, *env.shape(value.shape)), value.dtype.numpy)
            for value in self.body.outputs[len(states) :]
        ]
        for step in reversed(range(length)) if self.reverse else range(length):
            elements = [np.asarray(env[value][step]) for value in self.sequences]
            results = run(self.body, [*states, *elements, *captures], env.symbols)
            states = results[: len(states)]
            for stack, output in zip(stacks, results[len(states) :], strict=True):
                stack[step] = output
        return (*states, *stacks)

    def flops(self) -> Dim:
        return self.sequences[0].shape[0] * sum(node.op.flops() for node in self.body)

    def work(self) -> Dim:
        return super().work() + self.sequences[0].shape[0] * graph_work(self.body)

    def trimmed(self, used: Sequence[bool]) -> tuple[Scan, list[int]] | None:
        count = len(self.states)
        first_capture = count + len(self.sequences)
        updates = dict(zip(self.body.inputs[:count], self.body.outputs, strict=False))
        wanted = [*compress(updates, used), *compress(self.body.outputs, used)]
        takes = _needed_inputs(self.body, wanted, updates)
        # The length of a loop is that of its sequences, so one must stay.
        takes[count] |= not any(takes[count:first_capture])
        gives = [*takes[:count], *used[count:]]
        if all(takes) and all(gives):
            return None
        _cut_down(self.body, takes, gives)
        loop = replace(
            self,
            states=tuple(compress(self.states, takes)),
            sequences=tuple(compress(self.sequences, takes[count:])),
            captures=tuple(compress(self.captures, takes[first_capture:])),
        )
        return loop, list(compress(range(len(gives)), gives))


def _needed_inputs(body: Graph, wanted: list[Value], updates: dict[Value, Value]) -> list[bool]:
    """Which inputs the wanted values depend on, in this turn or through `updates` in any other."""
    found: set[Value] = set()
    # A data-dependent size is used by name, so whatever defines one may be needed.
    pending = [*wanted, *(node.result for node in body if node.op.defined_symbols)]
    while pending:
        value = pending.pop()
        if value not in found:
            found.add(value)
            pending += value.node.op.operands if value.node else ()
            pending += [updates[value]] if value in updates else ()
    return [value in found for value in body.inputs]


def _cut_down(body: Graph, takes: Sequence[bool], gives: Sequence[bool]) -> None:
    body.set_outputs(dict(compress(zip(body.output_names, body.outputs, strict=True), gives)))
    body.inputs = list(compress(body.inputs, takes))
