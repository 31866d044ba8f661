"""Trying pairings until the numbers agree.

Structure cannot always tell branches apart: a query and a key have one shape, one input and one
reader. Nor does it show in which order the module flattens. The numbers do.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import torch

from irgraph.porting.features import FeatureOrders
from irgraph.porting.modules.checking import Check, Expectation, Mismatch, Outcome
from irgraph.porting.modules.loading import Loaded, load_layers, load_loose
from irgraph.porting.modules.module_sites import ModuleModel, as_array
from irgraph.porting.modules.pairing import Matcher, Pairing, next_choices
from irgraph.porting.modules.sites import Site, mark_outputs
from irgraph.porting.modules.source_sites import SourceModel
from irgraph.verification.comparison import HALF_TOLERANCE, TOLERANCE

_PATIENCE = 24
"""How many pairings in a row may get no further. Four branches can be ordered in so many ways."""


@dataclass(frozen=True)
class Attempt:
    """One way to load the module, and how it then compares."""

    expectation: Expectation
    pairing: Pairing
    loaded: Loaded
    outcome: Outcome
    foreign: set[Site]

    @classmethod
    def of(cls, expectation: Expectation, pairing: Pairing, loose: Mapping[str, str]) -> Attempt:
        loaded = load_layers(pairing.partners, expectation.orders, loose)
        check = Check(pairing, loaded, expectation)
        return cls(expectation, pairing, loaded, check.run(), check.foreign)

    @property
    def doubt(self) -> Mismatch | None:
        return self.outcome.mismatch or next(iter(self.outcome.unconfirmed), None)

    @property
    def progress(self) -> tuple[bool, int, bool, int]:
        mismatch, outcome = self.outcome.mismatch, self.outcome
        is_past_layers = mismatch is None or mismatch.site is None
        return mismatch is None, len(outcome.errors), is_past_layers, -len(outcome.unconfirmed)

    def reloaded_in_part(self) -> Attempt:
        """Load a module that is as it was, with just the weights that the numbers speak for."""
        agreeing: set[Site] = set(self.outcome.values)
        flows = list(self.outcome.confirmed)
        agreeing.update(site for flow in flows for site in flow.sites)
        for site in reversed(self.pairing.sites):
            if site not in self.foreign or (site.whole or site) in agreeing:
                agreeing.update([site, *site.feed.sites])
                flows.append(site.feed)
        partners = {s: other for s, other in self.pairing.partners.items() if s in agreeing}
        read = {name for flow in flows for name in flow.parameters}
        model, source = self.expectation.model, self.expectation.source
        loose = {name: stored for name, stored in self.loaded.loose.items() if name in read}
        for name, stored in loose.items():
            load_loose({name: model.loose[name]}, {stored: source.loose[stored]})
        return self.of(self.expectation, replace(self.pairing, partners=partners), loose)


def best_attempt(
    source: SourceModel, model: ModuleModel, tolerance: float | None, *, partial: bool
) -> Attempt:
    """Leaves the module loaded if the attempt has no doubt, and otherwise in any state."""
    loose = load_loose(model.loose, source.loose)
    mark_outputs(model.output_flows)
    mark_outputs(source.flows[value] for value in source.graph.outputs)
    matcher = Matcher(model.sites, source.sites)
    best = None
    tolerance = tolerance or _usual_tolerance(source, model)
    for expectation in _expectations(source, model, tolerance, partial):
        attempt = _search(matcher, expectation, loose)
        if best is None or attempt.progress > best.progress:
            best = attempt
        if attempt.doubt is None:
            break
    assert best is not None
    return best


def _usual_tolerance(source: SourceModel, model: ModuleModel) -> float:
    is_half = any(p.dtype in (torch.float16, torch.bfloat16) for p in model.module.parameters())
    is_half |= any(site.node.result.dtype.numpy.itemsize == 2 for site in source.sites)
    return HALF_TOLERANCE if is_half else TOLERANCE


def _expectations(
    source: SourceModel, model: ModuleModel, tolerance: float, partial: bool
) -> Iterator[Expectation]:
    shuffled = FeatureOrders.of(source.graph)
    for layouts in source.layouts(list(map(as_array, model.inputs))):
        yield (
            first := Expectation(source, model, layouts, shuffled, tolerance, partial).evaluated()
        )
        if shuffled.shuffles:
            yield replace(first, orders=FeatureOrders())


def _search(matcher: Matcher, expectation: Expectation, loose: Mapping[str, str]) -> Attempt:
    best = Attempt.of(expectation, pairing := matcher.pair({}), loose)
    fruitless = 0
    while (doubt := best.doubt) and fruitless < _PATIENCE:
        if (choices := next_choices(pairing.forks, doubt.site)) is None:
            break
        pairing = matcher.pair(choices)
        fruitless += 1
        if len(pairing.misplaced) <= len(best.pairing.misplaced):
            latest = Attempt.of(expectation, pairing, loose)
            if latest.progress > best.progress:
                best, fruitless = latest, 0
    return best
