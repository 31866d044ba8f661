"""Loops: one that steps through sequences, and one that runs as long as a condition holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import compress
from typing import TYPE_CHECKING, Self

import numpy as np

from irgraph.ir import dims
from irgraph.ir.axes import UNLABELLED
from irgraph.ir.dims import Dim, Shape
from irgraph.ir.evaluation import count_turn, run
from irgraph.ir.op import Env, graph_work
from irgraph.ir.types import Array, TensorType
from irgraph.ops.regions import FLAG, Nesting, cut_down, needed_inputs, positions, symbols_in
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Graph, Value


@record
class Scan(Nesting):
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

    @property
    def passed_in(self) -> list[tuple[Value, Value]]:
        return list(zip(self.operands, self.body.inputs, strict=True))

    def infer(self) -> tuple[TensorType, ...]:
        scannable = self.sequences and all(value.rank for value in self.sequences)
        self.require(scannable, "a scan needs a sequence, with an axis to step along")
        length = reduce(dims.unify, (value.shape[0] for value in self.sequences))
        states = [value.type for value in self.states]
        elements = [self.element_type(value.type) for value in self.sequences]
        given = [*states, *elements, *(value.type for value in self.captures)]
        self._require_fit(given, self.body.inputs, "the body must take")
        self._require_fit(states, self.body.outputs[: len(states)], "the body must give back")
        outputs = (value.type for value in self.body.outputs[len(states) :])
        stacked = (TensorType(t.dtype, (length, *t.shape), UNLABELLED + t.axes) for t in outputs)
        return (*states, *stacked)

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
        takes = needed_inputs(self.body, wanted, updates)
        # The length of a loop is that of its sequences, so one must stay.
        takes[count] |= not any(takes[count:first_capture])
        gives = [*takes[:count], *used[count:]]
        if all(takes) and all(gives):
            return None
        cut_down(self.body, takes, gives)
        loop = replace(
            self,
            states=tuple(compress(self.states, takes)),
            sequences=tuple(compress(self.sequences, takes[count:])),
            captures=tuple(compress(self.captures, takes[first_capture:])),
        )
        return loop, positions(gives)


@record
class While(Nesting):
    """Runs `body` again and again, as long as `running` is true; `Builder.while_loop` makes one.

    The body takes the states and the captures. It gives whether to run again, and then the next
    states. The results are the last states, of the given `shapes`. A size that changes from turn
    to turn is one of `symbols` there, and in the body's inputs a symbol of the body's own.
    """

    running: Value
    states: tuple[Value, ...]
    captures: tuple[Value, ...]
    body: Graph
    shapes: tuple[Shape, ...]
    symbols: tuple[str, ...] = ()

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)

    def map_regions(self, function: Callable[[Graph], Graph]) -> Self:
        return replace(self, body=function(self.body))

    @property
    def passed_in(self) -> list[tuple[Value, Value]]:
        return list(zip(self.operands[1:], self.body.inputs, strict=True))

    @property
    def defined_symbols(self) -> tuple[str, ...]:
        return self.symbols

    def infer(self) -> tuple[TensorType, ...]:
        self.require(self.running.type == FLAG, f"running must be {FLAG}")
        results = self._declared_types(self.states, self.shapes)
        self._require_fit(results, self.states, "the states must be")
        given = [*results, *(value.type for value in self.captures)]
        self._require_fit(given, self.body.inputs, "the body must take")
        self._require_fit([FLAG, *results], self.body.outputs, "the body must give")
        return tuple(results)

    def evaluate(self, env: Env) -> tuple[Array, ...]:
        running, states = env[self.running], [env[value] for value in self.states]
        captures = [env[value] for value in self.captures]
        while running:
            count_turn()
            running, *states = run(self.body, [*states, *captures], env.symbols)
        return tuple(states)

    def flops(self) -> Dim:
        """Those of one turn."""
        return sum(node.op.flops() for node in self.body)

    def work(self) -> Dim:
        # No number bounds it, so nothing that holds such a loop is folded.
        return dims.symbol(f"{dims.DATA_DEPENDENT}turns")

    def trimmed(self, used: Sequence[bool]) -> tuple[While, list[int]] | None:
        count = len(self.states)
        again, *updated = self.body.outputs
        updates = dict(zip(self.body.inputs[:count], updated, strict=True))
        takes = needed_inputs(self.body, [again, *compress(updates, used)], updates)
        if all(takes):
            return None
        cut_down(self.body, takes, [True, *takes[:count]])
        shapes = tuple(compress(self.shapes, takes))
        loop = replace(
            self,
            states=tuple(compress(self.states, takes)),
            captures=tuple(compress(self.captures, takes[count:])),
            shapes=shapes,
            symbols=tuple(name for name in self.symbols if name in symbols_in(shapes)),
        )
        return loop, positions(takes[:count])
