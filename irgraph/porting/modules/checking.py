"""Running the loaded module against the source's numbers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from irgraph import ops
from irgraph.ir.graph import Value
from irgraph.ir.types import Array
from irgraph.porting.features import FeatureOrders
from irgraph.porting.modules.module_layers import ModuleSite
from irgraph.porting.modules.module_sites import ModuleModel
from irgraph.porting.modules.sites import Flow
from irgraph.porting.modules.source_sites import SourceModel, SourceSite, output_forms, result_forms
from irgraph.verification.comparison import Difference, compare_in_any_order

_JUMP = 5


@dataclass(frozen=True)
class Expectation:
    """The source's numbers, under one reading of how the module lays its tensors out."""

    source: SourceModel
    numbers: Mapping[Value, Array]
    orders: FeatureOrders
    tolerance: float

    def compare(self, found: Array, value: Value) -> Difference:
        expected = self.numbers[value]
        if (shuffle := self.orders.shuffles.get(value)) is not None:
            expected = expected[..., shuffle]
        if found.ndim != expected.ndim:
            found, expected = found.squeeze(), expected.squeeze()
        if found.ndim != expected.ndim and found.size == expected.size:
            found = found.reshape(expected.shape)
        return compare_in_any_order(found, expected)

    def closest(self, found: Array, values: list[Value]) -> tuple[Value, Difference]:
        """The first value that agrees, or else the nearest."""
        differences = {}
        for value in values:
            differences[value] = difference = self.compare(found, value)
            if difference.within(self.tolerance):
                return value, difference
        return min(differences.items(), key=lambda item: item[1].error)


@dataclass(frozen=True)
class Mismatch:
    """The first place at which the module gives other numbers."""

    name: str
    ours: Flow
    theirs: Flow
    """What leads there in the module, and in the source."""
    site: ModuleSite | None = None
    """None for an output."""
    input_agrees: bool = False
    input_shape: tuple[int, ...] = ()


@dataclass
class Outcome:
    errors: dict[ModuleSite, float] = field(default_factory=dict)
    outputs: list[tuple[str, Difference]] = field(default_factory=list)
    """For each of the module's outputs, the source's that is nearest."""
    mismatch: Mismatch | None = None


def check(
    model: ModuleModel,
    partners: Mapping[ModuleSite, SourceSite],
    moved_biases: Mapping[ModuleSite, Array],
    expectation: Expectation,
) -> Outcome:
    outcome = Outcome()

    def watch(site: ModuleSite, x: Array | None, y: Array) -> None:
        if outcome.mismatch or (source := partners.get(site)) is None:
            return
        if (bias := moved_biases.get(site)) is not None:
            y = y + bias.reshape(-1, *[1] * (0 if site.kind == "Linear" else y.ndim - 2))
        _, difference = expectation.closest(y, result_forms(source))
        is_rounding = _is_rounding(difference.error, outcome, expectation.tolerance)
        outcome.errors[site] = difference.error
        if not is_rounding:
            data = source.node.op.operands[0]
            is_lookup = isinstance(source.node.op, ops.Gather)
            before = 0 if x is None or is_lookup else expectation.compare(x, data).error
            agrees = before < min(difference.error / _JUMP, _JUMP * expectation.tolerance)
            shape = expectation.numbers[data].shape
            outcome.mismatch = Mismatch(site.name, site.feed, source.feed, site, agrees, shape)

    results = model.run(watch)
    graph = expectation.source.graph
    labels = {
        form: name if form is value else f"{name}, before its activation"
        for name, value in zip(graph.output_names, graph.outputs, strict=True)
        for form in output_forms(value)
    }
    for place, (result, flow) in enumerate(zip(results, model.output_flows, strict=False)):
        value, difference = expectation.closest(result, list(labels))
        outcome.outputs.append((labels[value], difference))
        if not (outcome.mismatch or difference.within(expectation.tolerance)):
            theirs = expectation.source.flows[value]
            outcome.mismatch = Mismatch(f"output {place}", flow, theirs)
    return outcome


def _is_rounding(error: float, outcome: Outcome, tolerance: float) -> bool:
    """Rounding errors creep up through a deep model, and a fault makes them jump.

    So an inner layer may go a little past the tolerance, in small steps. An output may not.
    """
    if error <= tolerance:
        return True
    return error <= _JUMP * min(max(outcome.errors.values(), default=0), tolerance)
