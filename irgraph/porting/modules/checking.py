"""Running the loaded module against the source's numbers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from irgraph import ops
from irgraph.ir.graph import Value
from irgraph.ir.types import Array
from irgraph.porting.features import FeatureOrders
from irgraph.porting.modules.loading import Loaded
from irgraph.porting.modules.module_layers import ModuleSite
from irgraph.porting.modules.module_sites import ModuleModel, as_array
from irgraph.porting.modules.pairing import Pairing
from irgraph.porting.modules.sites import Flow, Site
from irgraph.porting.modules.source_sites import Layout, SourceModel, output_forms, result_forms
from irgraph.verification.comparison import Difference, compare_in_any_order

_JUMP = 5


@dataclass(frozen=True)
class Expectation:
    """The source's numbers, under one reading of how the module lays its tensors out."""

    source: SourceModel
    model: ModuleModel
    layouts: tuple[Layout, ...]
    orders: FeatureOrders
    tolerance: float
    partial: bool
    numbers: Mapping[Value, Array] = field(default_factory=dict)
    padding: tuple[int, int] | None = None
    """If the inputs are padded sequences: their length, and how much of it is real."""

    def evaluated(self, forced: Mapping[Value, Array] | None = None) -> Expectation:
        """With the source's numbers for the model's inputs."""
        inputs = zip(self.model.inputs, self.layouts, strict=True)
        arrays = [as_array(x).transpose(layout) for x, layout in inputs]
        numbers = self.source.numbers(arrays, forced or {}, keep_all=self.partial)
        return replace(self, numbers=numbers)

    def compare(self, found: Array, value: Value) -> Difference:
        expected = self.numbers[value]
        if (shuffle := self.orders.shuffles.get(value)) is not None:
            expected = expected[..., shuffle]
        if self.padding and expected.ndim > 2 and expected.shape[1] == self.padding[0]:
            # What a model gives at a padded step means nothing.
            length, real = self.padding
            axes = [axis for axis in (1, -1, 0) if found.ndim > 1 and found.shape[axis] == length]
            if axes:
                found, expected = found.take(range(real), axes[0]), expected[:, :real]
        if found.ndim != expected.ndim:
            found, expected = found.squeeze(), expected.squeeze()
        if found.ndim != expected.ndim and found.size == expected.size:
            found = found.reshape(expected.shape)
        return compare_in_any_order(found, expected)

    def closest(self, found: Array, values: Iterable[Value]) -> tuple[Value, Difference]:
        """The first value that agrees, or else the nearest."""
        differences = {}
        for value in values:
            differences[value] = difference = self.compare(found, value)
            if difference.within(self.tolerance):
                return value, difference
        return min(differences.items(), key=lambda item: item[1].error)


@dataclass(frozen=True)
class Mismatch:
    """A place at which the module gives other numbers."""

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
    values: dict[ModuleSite, Value] = field(default_factory=dict)
    """The source's value that each layer's result agrees with."""
    ends: dict[str, tuple[str, Value, Difference]] = field(default_factory=dict)
    """For the module's outputs, and in a partial port for the inputs of the layers that are left:
    the name of the source's value that is nearest, that value, and the difference."""
    confirmed: list[Flow] = field(default_factory=list)
    """What leads to the layers and ends that agree."""
    mismatch: Mismatch | None = None
    """The first."""
    unconfirmed: list[Mismatch] = field(default_factory=list)
    """The ends of a partial port that are no value of the source, which they need not be."""


class Check:
    """One run of the module. Without `layers`, only its ends are compared."""

    def __init__(
        self, pairing: Pairing, loaded: Loaded, expectation: Expectation, *, layers: bool = True
    ) -> None:
        self._pairing, self._loaded, self._expectation = pairing, loaded, expectation
        self._compares_layers = layers
        self._outcome = Outcome()
        self.foreign: set[Site] = set()
        """In a partial port, the layers that may differ: those with no place, and all after."""
        for site in pairing.sites if expectation.partial else ():
            if site in pairing.misplaced or self._is_foreign(site.feed):
                self.foreign |= {site, site.whole or site}

    def run(self, forced: Mapping[ModuleSite, Array] | None = None) -> Outcome:
        """A `forced` layer passes on that array, whatever it computes."""

        def watch(site: ModuleSite, x: Array | None, y: Array) -> Array | None:
            if site in self._pairing.misplaced and x is not None and self._is_border(site.feed):
                self._loose_end(f"the input of {site.name}", x, site.feed)
            if self._compares_layers and site in self._pairing.partners:
                self._layer(site, x, y)
            return (forced or {}).get(site)

        model = self._expectation.model
        results = model.run(self._pairing.sites, watch)
        for place, (result, flow) in enumerate(zip(results, model.output_flows, strict=False)):
            self._output(f"output {place}", result, flow)
        return self._outcome

    def _is_foreign(self, flow: Flow) -> bool:
        unset = self._expectation.model.loose.keys() - self._loaded.loose.keys()
        is_after = not (self.foreign.isdisjoint(flow.sites) and unset.isdisjoint(flow.parameters))
        return self._expectation.partial and is_after

    def _is_border(self, flow: Flow) -> bool:
        """Whether the part that is ported may end here."""
        return self._expectation.partial and bool(flow.sites) and not self._is_foreign(flow)

    def _layer(self, site: ModuleSite, x: Array | None, y: Array) -> None:
        outcome, expectation = self._outcome, self._expectation
        if outcome.mismatch:
            return
        source = self._pairing.partners[site]
        if (bias := self._loaded.moved_biases.get(site)) is not None:
            y = y + bias.reshape(-1, *[1] * (0 if site.kind == "Linear" else y.ndim - 2))
        value, difference = expectation.closest(y, result_forms(source))
        if _is_rounding(difference.error, outcome, expectation.tolerance):
            outcome.errors[site], outcome.values[site] = difference.error, value
            outcome.confirmed.append(site.feed)
        elif site not in self.foreign:
            outcome.errors[site] = difference.error
            data = source.node.op.operands[0]
            is_lookup = isinstance(source.node.op, ops.Gather)
            before = 0 if x is None or is_lookup else expectation.compare(x, data).error
            agrees = before < min(difference.error / _JUMP, _JUMP * expectation.tolerance)
            shape = expectation.numbers[data].shape
            outcome.mismatch = Mismatch(site.name, site.feed, source.feed, site, agrees, shape)

    def _output(self, name: str, found: Array, flow: Flow) -> None:
        outcome, expectation = self._outcome, self._expectation
        graph, flows = expectation.source.graph, expectation.source.flows
        labels = {
            form: label if form is value else f"{label}, before its activation"
            for label, value in zip(graph.output_names, graph.outputs, strict=True)
            for form in output_forms(value)
        }
        value, difference = expectation.closest(found, labels)
        producers = self._pairing.producers_in_source(flow)
        has_counterpart = any(flows[each].producers == producers for each in labels)
        if difference.within(expectation.tolerance):
            outcome.ends[name] = labels[value], value, difference
            outcome.confirmed.append(flow)
        elif self._is_border(flow) and not has_counterpart:
            self._loose_end(name, found, flow)
        elif not self._is_foreign(flow):
            outcome.ends[name] = labels[value], value, difference
            outcome.mismatch = outcome.mismatch or Mismatch(name, flow, flows[value])

    def _loose_end(self, name: str, found: Array, flow: Flow) -> None:
        """Look for these numbers among all that the source makes of the same layers' results."""
        outcome, expectation = self._outcome, self._expectation
        flows, producers = expectation.source.flows, self._pairing.producers_in_source(flow)
        values = [value for value in reversed(flows) if flows[value].producers == producers]
        if values:
            value, difference = expectation.closest(found, values)
            if _is_rounding(difference.error, outcome, expectation.tolerance):
                outcome.ends[name] = value.name or "value there", value, difference
                outcome.confirmed.append(flow)
                return
        outcome.unconfirmed.append(Mismatch(name, flow, flows[values[0]] if values else Flow()))


def _is_rounding(error: float, outcome: Outcome, tolerance: float) -> bool:
    """Rounding errors creep up through a deep model, and a fault makes them jump.

    So an inner layer may go a little past the tolerance, in small steps. An output may not.
    """
    if error <= tolerance:
        return True
    return error <= _JUMP * min(max(outcome.errors.values(), default=0), tolerance)
