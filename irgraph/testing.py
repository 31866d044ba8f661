"""Testing a pass from the IR before it and the IR after it."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable

import numpy as np

from irgraph.ir.axes import UNLABELLED
from irgraph.ir.evaluation import run
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.verifier import check_graph
from irgraph.pipelines import Pipeline, run_pass
from irgraph.plugins import load_plugins
from irgraph.text.parser import Parser
from irgraph.text.printer import Printer
from irgraph.transform.rewriting import Pass
from irgraph.verification.boundary import Boundary
from irgraph.verification.comparison import TOLERANCE, compare
from irgraph.verification.samples import seeded_samples

__all__ = ["check_pass"]

# A pass computes in floating point what a test writes in decimals.
_CONSTANT_TOLERANCE = 1e-6


def check_pass(
    passes: Pass | str | Iterable[Pass | str],
    before: str,
    after: str | None = None,
    *,
    tolerance: float = TOLERANCE,
) -> Graph:
    """Assert that the passes turn `before` into `after` and keep its numbers; give the result.

    Without `after`, they must change nothing. Names, origins and the order of independent nodes
    do not count, and a constant written `any` or `random` in `after` matches any data of its type.
    """
    __tracebackhide__ = True
    load_plugins(())
    original, _ = _read(before, "<before>")
    expected, wildcards = (original, set()) if after is None else _read(after, "<after>")
    actual = original.copy()
    pipeline = Pipeline([passes] if isinstance(passes, Pass | str) else passes)
    for each in pipeline.passes:
        run_pass(each, actual, check=True)
    _check_round_trip(actual)
    if mismatch := _Matcher(wildcards).graphs(actual, expected):
        lines = difflib.ndiff(str(expected).splitlines(), str(actual).splitlines())
        diff = "\n".join(line for line in lines if not line.startswith("?"))
        raise AssertionError(f"{mismatch}\n(- expected, + found)\n{diff}")
    _check_numbers(original, actual, Boundary.of(original, pipeline), tolerance)
    return actual


def _read(text: str, file: str) -> tuple[Graph, set[Tensor]]:
    parser = Parser(text, file)
    graph = parser.read(None)
    check_graph(graph)
    _check_round_trip(graph)
    return graph, parser.tensors.arbitrary


def _check_round_trip(graph: Graph) -> None:
    text = Printer(graph).text()
    again = str(Parser(text, "<printed>").read(None))
    if again != text:
        raise AssertionError(f"the text changes when it is parsed back:\n{text}\n{again}")


def _check_numbers(original: Graph, changed: Graph, boundary: Boundary, tolerance: float) -> None:
    __tracebackhide__ = True
    for inputs in seeded_samples(original, seed=0):
        found = boundary.source_outputs(run(changed, boundary.target_inputs(inputs), {}))
        wanted = run(original, inputs, {})
        for name, got, want in zip(original.output_names, found, wanted, strict=True):
            if want.size and want.dtype.kind == "f" and np.isnan(want).all():
                raise AssertionError(f"output {name} is all NaN; use constant(positive)")
            if not (difference := compare(got, want)).within(tolerance):
                shapes = [list(array.shape) for array in inputs]
                message = f"output {name} changes for inputs of shape {shapes}: {difference}"
                raise AssertionError(f"{message}\n{changed}")


class _Matcher:
    """Pairs the values of two graphs, from the outputs backwards. Methods say what differs."""

    def __init__(self, wildcards: set[Tensor]) -> None:
        self._wildcards = wildcards

    def graphs(self, actual: Graph, expected: Graph) -> str | None:
        if (len(actual.inputs), len(actual.outputs)) != (
            len(expected.inputs),
            len(expected.outputs),
        ):
            return "the number of inputs or outputs differs"
        for found, wanted in zip(actual.inputs, expected.inputs, strict=True):
            labels = zip(found.type.axes, wanted.type.axes, strict=False)
            if found.shape != wanted.shape or any(b not in (a, UNLABELLED) for a, b in labels):
                return f"expected the input {wanted}, found {found}"
        twins: dict[Node, Node] = {}
        pending = list(zip(actual.outputs, expected.outputs, strict=True))
        if mismatch := self._pair(pending, twins):
            return mismatch
        taken = set(twins.values())
        unused = [node for node in actual if node not in taken]
        wanted_unused = [node for node in expected if node not in twins]
        if len(actual) != len(expected) or len(unused) != len(wanted_unused):
            is_littered = len(unused) > len(wanted_unused)
            hint = f"; {unused[-1]} is unused, so call remove_dead_code" if is_littered else ""
            return f"expected {len(expected)} nodes, found {len(actual)}{hint}"
        pending = [(a.result, b.result) for a, b in zip(unused, wanted_unused, strict=True)]
        return self._pair(pending, twins)

    def _pair(self, pending: list[tuple[Value, Value]], twins: dict[Node, Node]) -> str | None:
        while pending:
            found, wanted = pending.pop()
            if _place(found) != _place(wanted) or not found.type.agrees_with(wanted.type):
                return f"expected {_described(wanted)}, found {_described(found)}"
            if found.node is None or wanted.node is None:
                continue
            if wanted.node not in twins:
                twins[wanted.node] = found.node
                if mismatch := self._ops(found.node, wanted.node):
                    return f"at {_described(wanted)}: {mismatch}"
                pending += zip(found.node.op.operands, wanted.node.op.operands, strict=True)
            elif twins[wanted.node] is not found.node:
                return f"expected {_described(wanted)} once, found it twice"
        return None

    def _ops(self, found: Node, wanted: Node) -> str | None:
        for name in wanted.op.operand_fields():
            if _arity(getattr(found.op, name)) != _arity(getattr(wanted.op, name)):
                return f"the operand {name} differs"
        for name, item in wanted.op.attributes.items():
            other = getattr(found.op, name)
            if isinstance(item, Graph):
                if mismatch := self.graphs(other, item):
                    return mismatch
            # A constant's `weight` is only its name in the source.
            elif not (name == "weight" and item == "") and not self._same(other, item):
                return f"expected {name}={item}, found {other}"
        return None

    def _same(self, found: object, wanted: object) -> bool:
        if isinstance(found, Tensor) and isinstance(wanted, Tensor):
            if found is wanted or wanted in self._wildcards:
                return True
            return compare(found.load(), wanted.load()).within(_CONSTANT_TOLERANCE)
        if isinstance(found, float | np.floating) and isinstance(wanted, float):
            both_nan = math.isnan(found) and math.isnan(wanted)
            return both_nan or math.isclose(found, wanted, rel_tol=_CONSTANT_TOLERANCE)
        return found == wanted


def _place(value: Value) -> tuple[type | None, int]:
    """Which input a value is, or which result of which kind of op."""
    if value.node is None:
        return None, value.graph.inputs.index(value)
    return type(value.node.op), value.node.results.index(value)


def _arity(operand: Value | tuple[Value, ...] | None) -> int:
    return len(operand) if isinstance(operand, tuple) else int(operand is not None)


def _described(value: Value) -> str:
    return f"{value.node.op.mnemonic if value.node else 'the input'} {value}"
