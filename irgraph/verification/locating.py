"""Finding the stage, and the first source layer, at which a difference comes in."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from irgraph.errors import IRGraphError, RunError
from irgraph.ir.evaluation import trace
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.types import Array
from irgraph.pipelines import Pipeline, run_pass
from irgraph.stages import Reference
from irgraph.verification.boundary import REORDERING_PASS, Boundary
from irgraph.verification.comparison import Difference, compare_in_any_order, largest_error
from irgraph.verification.report import Fault
from irgraph.verification.subject import Subject

_GRADUAL = "the error builds up from differences that are each within the tolerance"


@dataclass(frozen=True)
class _Run:
    """A graph with the numbers of its values, as far as it could be evaluated."""

    graph: Graph
    arrays: dict[Value, Array]
    outputs: list[Array] | None
    """In the source's axis order; None if a node failed."""
    failure: str = ""

    @cached_property
    def named(self) -> dict[str, list[Value]]:
        found = defaultdict(list)
        for value in self.arrays:
            if value.name and value.node is not None:
                found[value.name].append(value)
        return dict(found)

    def breakdown(self, stage: str) -> Fault:
        node = next(node for node in self.graph if not all(v in self.arrays for v in node.results))
        return Fault(stage, _layer(node.result), self.failure)


class Investigation:
    """Follows one set of inputs, on which the artifact is known to be wrong, through the stages."""

    def __init__(
        self,
        subject: Subject,
        boundary: Boundary,
        inputs: list[Array],
        tolerance: float,
        measure: Callable[[list[Array], list[Array]], float],
    ) -> None:
        self._subject = subject
        self._boundary = boundary
        self._inputs = inputs
        self._tolerance = tolerance
        self._measure = measure
        """The error of the output that is wrong, from all found and all expected outputs."""

    def _error(self, found: list[Array] | None, expected: list[Array] | None) -> float:
        if found is None or expected is None or len(found) != len(expected):
            return math.inf
        return self._measure(found, expected)

    def locate(
        self, reference: Reference | None, expected: list[Array], found: list[Array]
    ) -> Fault:
        lifted = self._evaluate(self._subject.lifted, reordered=False)
        final = self._evaluate(self._subject.lowered, reordered=True)
        stages = itertools.pairwise([expected, lifted.outputs, final.outputs, found])
        errors = [self._error(after, before) for before, after in stages]
        over = [error for error in errors if error > self._tolerance]
        stage = errors.index(over[0] if over else max(errors))
        if stage == 0 and reference is not None:
            return self._in_frontend(lifted, reference, expected)
        return self._in_passes(lifted) if stage == 1 else self._in_backend(final)

    def _evaluate(self, graph: Graph, *, reordered: bool) -> _Run:
        boundary = self._boundary if reordered else Boundary({}, {})
        arrays: dict[Value, Array] = {}
        try:
            for value, array in trace(graph, boundary.target_inputs(self._inputs), {}):
                arrays[value] = array
        except RunError as error:
            return _Run(graph, arrays, None, str(error))
        return _Run(graph, arrays, boundary.source_outputs([arrays[v] for v in graph.outputs]))

    def _in_frontend(self, lifted: _Run, reference: Reference, expected: list[Array]) -> Fault:
        named = lifted.named
        try:
            known = reference.intermediates(self._inputs, list(named))
        except RunError:
            known = {}
        for name in (name for name in named if name in known):
            # A layer that is called twice gives two values its name.
            closest = _closest(known[name], [lifted.arrays[value] for value in named[name]])
            if not closest.within(self._tolerance):
                return Fault("frontend", _layer(named[name][0]), str(closest))
        if lifted.outputs is None:
            return lifted.breakdown("frontend")
        for value, want in zip(lifted.graph.outputs, expected, strict=True):
            error = largest_error([lifted.arrays[value]], [want])
            if error > self._tolerance:
                detail = f"error {error:.1e} (the framework shows {len(known)} earlier values)"
                return Fault("frontend", _layer(value), detail)
        return Fault("frontend", None, _GRADUAL)

    def _in_passes(self, lifted: _Run) -> Fault:
        before, reordered = lifted, False
        steps: list[tuple[float, str]] = []
        for each in self._subject.pipeline.passes:
            graph = before.graph.copy()
            parts = _parts(graph)
            run_pass(each, graph)
            if all(a is b for a, b in itertools.zip_longest(parts, _parts(graph))):
                continue
            reordered = reordered or each.name == REORDERING_PASS
            after = self._evaluate(graph, reordered=reordered)
            stage, error = f"pass {each.name}", self._error(after.outputs, before.outputs)
            if error > self._tolerance:
                return self._in_pass(stage, before, after)
            steps.append((error, stage))
            before = after
        return Fault(max(steps, default=(0, "pipeline"))[1], None, _GRADUAL)

    def _in_pass(self, stage: str, before: _Run, after: _Run) -> Fault:
        for old, new in self._changed_values(before, after):
            # The name of a layer that the pass dropped is gone, so look above the survivor.
            while earlier := self._changed_operand(before, after, old, new):
                old, new = earlier
            return Fault(stage, _layer(old), str(_difference(before, after, old, new)))
        return after.breakdown(stage) if after.outputs is None else Fault(stage, None, _GRADUAL)

    def _changed_values(self, before: _Run, after: _Run) -> Iterator[tuple[Value, Value]]:
        named = before.named
        for new, array in after.arrays.items():
            namesakes = named.get(new.name, []) if new.node else []
            closest = _closest(array, [before.arrays[old] for old in namesakes])
            if namesakes and not closest.within(self._tolerance):
                yield namesakes[0], new
        if before.outputs is not None and after.outputs is not None:
            for index, pair in enumerate(zip(before.outputs, after.outputs, strict=False)):
                if largest_error([pair[1]], [pair[0]]) > self._tolerance:
                    yield before.graph.outputs[index], after.graph.outputs[index]

    def _changed_operand(
        self, before: _Run, after: _Run, old: Value, new: Value
    ) -> tuple[Value, Value] | None:
        """Where the op is as it was: the first operand that changed, and whose name is gone."""
        if old.node is None or new.node is None or type(old.node.op) is not type(new.node.op):
            return None
        operands = old.node.op.operands, new.node.op.operands
        if old.node.op.attributes != new.node.op.attributes or len(set(map(len, operands))) > 1:
            return None
        for pair in zip(*operands, strict=True):
            computed = pair[0].node is not None and pair[0].node.op.operands
            if not computed or pair[0].name in after.named:
                continue
            if not _difference(before, after, *pair).within(self._tolerance):
                return pair
        return None

    def _in_backend(self, final: _Run) -> Fault:
        """Bisect: emit the graph up to some node, with all that is still needed as its outputs."""
        nodes = list(final.graph)
        inputs = self._boundary.target_inputs(self._inputs)
        errors: dict[int, float] = {}

        def differs(last: int) -> bool:
            prefix, live = _prefix(final.graph, nodes, last)
            found = self._subject.backend.emit(prefix).run(inputs) if live else []
            errors[last] = largest_error(found, [final.arrays[value] for value in live])
            return errors[last] > self._tolerance

        try:
            first = bisect.bisect_left(range(len(nodes)), True, key=differs)
        except IRGraphError as error:
            return Fault("backend", None, f"a part of the model cannot be run alone: {error}")
        if first == len(nodes):
            return Fault("backend", None, _GRADUAL)
        detail = f"error {errors[first]:.1e} in its {nodes[first].op.mnemonic}"
        return Fault("backend", _layer(nodes[first].result), detail)


def _parts(graph: Graph) -> list[object]:
    """The objects of which a pass must replace one to change what the graph computes."""
    graphs = [graph, *(region for node in graph.walk() for region in node.op.regions)]
    ends = (value for each in graphs for value in (*each.inputs, *each.outputs))
    return [*ends, *(node.op for node in graph.walk())]


def _prefix(graph: Graph, nodes: list[Node], last: int) -> tuple[Graph, list[Value]]:
    kept = set(nodes[: last + 1])
    twin = graph.copy()
    live = {
        value: copy
        for node, node_copy in zip(nodes[: last + 1], twin, strict=False)
        for value, copy in zip(node.results, node_copy.results, strict=True)
        if node.op.operands and not kept.issuperset(value.users)
    }
    twin.set_outputs({f"probe_{index}": copy for index, copy in enumerate(live.values())})
    Pipeline(["remove-dead-code"]).run(twin)
    return twin, list(live)


def _difference(before: _Run, after: _Run, old: Value, new: Value) -> Difference:
    return compare_in_any_order(after.arrays[new], before.arrays[old])


def _closest(array: Array, candidates: list[Array]) -> Difference:
    differences = (compare_in_any_order(candidate, array) for candidate in candidates)
    return min(differences, key=lambda difference: difference.error, default=Difference(math.inf))


def _layer(value: Value) -> str:
    if value.node is not None and value.node.origin is not None:
        return str(value.node.origin)
    return value.name or repr(value.node)
