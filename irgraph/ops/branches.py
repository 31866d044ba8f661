"""The choice between two graphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Self

from irgraph.ir import dims
from irgraph.ir.dims import Dim, Shape
from irgraph.ir.evaluation import run
from irgraph.ir.op import Env, graph_work
from irgraph.ir.types import Array, TensorType
from irgraph.ops.regions import FLAG, Nesting, cut_down, needed_inputs, positions, symbols_in
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Graph, Value


@record
class If(Nesting):
    """Runs `then_body` if a boolean scalar is true, and else `else_body`; `Builder.cond` makes one.

    Each body takes its captures, and gives results of the given `shapes`. A size that depends on
    the branch is one of `symbols`, which the op defines.
    """

    condition: Value
    then_captures: tuple[Value, ...]
    else_captures: tuple[Value, ...]
    then_body: Graph
    else_body: Graph
    shapes: tuple[Shape, ...]
    symbols: tuple[str, ...] = ()

    @property
    def branches(self) -> tuple[tuple[Graph, tuple[Value, ...]], ...]:
        """Each body with its captures, the one for a true condition first."""
        return (self.then_body, self.then_captures), (self.else_body, self.else_captures)

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.then_body, self.else_body

    def map_regions(self, function: Callable[[Graph], Graph]) -> Self:
        return replace(self, then_body=function(self.then_body), else_body=function(self.else_body))

    @property
    def passed_in(self) -> list[tuple[Value, Value]]:
        inputs = *self.then_body.inputs, *self.else_body.inputs
        return list(zip(self.operands[1:], inputs, strict=True))

    @property
    def defined_symbols(self) -> tuple[str, ...]:
        return self.symbols

    def infer(self) -> tuple[TensorType, ...]:
        self.require(self.condition.type == FLAG, f"the condition must be {FLAG}")
        results = self._declared_types(self.then_body.outputs, self.shapes)
        for body, captures in self.branches:
            self._require_fit([value.type for value in captures], body.inputs, "a branch must take")
            self._require_fit(results, body.outputs, "each branch must give")
        return tuple(results)

    def evaluate(self, env: Env) -> tuple[Array, ...]:
        body, captures = self.branches[0 if env[self.condition] else 1]
        return tuple(run(body, [env[value] for value in captures], env.symbols))

    def flops(self) -> Dim:
        """Those of the costlier branch."""
        return max(
            (sum(node.op.flops() for node in body) for body in self.regions), key=dims.typical
        )

    def work(self) -> Dim:
        return super().work() + sum(map(graph_work, self.regions))

    def trimmed(self, used: Sequence[bool]) -> tuple[If, list[int]] | None:
        takes = [needed_inputs(body, compress(body.outputs, used), {}) for body in self.regions]
        if all(used) and all(map(all, takes)):
            return None
        for body, taken in zip(self.regions, takes, strict=True):
            cut_down(body, taken, used)
        shapes = tuple(compress(self.shapes, used))
        choice = replace(
            self,
            then_captures=tuple(compress(self.then_captures, takes[0])),
            else_captures=tuple(compress(self.else_captures, takes[1])),
            shapes=shapes,
            symbols=tuple(name for name in self.symbols if name in symbols_in(shapes)),
        )
        return choice, positions(used)
