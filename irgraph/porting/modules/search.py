"""Trying pairings until the numbers agree.

Structure cannot always tell branches apart: a query and a key have one shape, one input and one
reader. Nor does it show in which order the module flattens. The numbers do.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from irgraph.porting.features import FeatureOrders
from irgraph.porting.modules.causes import likely_cause
from irgraph.porting.modules.checking import Expectation, Outcome, check
from irgraph.porting.modules.loading import Loaded, load_layers, load_loose
from irgraph.porting.modules.module_layers import ModuleSite
from irgraph.porting.modules.module_sites import ModuleModel, as_array
from irgraph.porting.modules.pairing import Matcher, Pairing, next_choices
from irgraph.porting.modules.report import PortReport
from irgraph.porting.modules.sites import Site, mark_outputs
from irgraph.porting.modules.source_sites import SourceModel, SourceSite
from irgraph.verification.comparison import HALF_TOLERANCE, TOLERANCE

_PATIENCE = 24
"""How many pairings in a row may get no further. Four branches can be ordered in so many ways."""


@dataclass(frozen=True)
class _Attempt:
    pairing: Pairing[ModuleSite, SourceSite]
    loaded: Loaded
    outcome: Outcome

    @property
    def progress(self) -> tuple[bool, int, bool]:
        mismatch = self.outcome.mismatch
        is_past_layers = mismatch is None or mismatch.site is None
        return mismatch is None, len(self.outcome.errors), is_past_layers


def load_and_compare(
    source: SourceModel, model: ModuleModel, tolerance: float | None
) -> PortReport:
    """Leaves the module loaded if the report has no problems, and otherwise in any state."""
    loose = dict(load_loose(model.loose, source.loose))
    mark_outputs(model.output_flows)
    mark_outputs(source.flows[value] for value in source.graph.outputs)
    matcher = Matcher(model.sites, source.sites)
    best = None
    for expectation in _expectations(source, model, tolerance or _usual_tolerance(source, model)):
        attempt = _search(matcher, model, expectation)
        if best is None or attempt.progress > best.progress:
            best = attempt
        if attempt.outcome.mismatch is None:
            break
    assert best is not None
    return _report(source, model, best, loose)


def _usual_tolerance(source: SourceModel, model: ModuleModel) -> float:
    is_half = any(p.dtype in (torch.float16, torch.bfloat16) for p in model.module.parameters())
    is_half |= any(site.node.result.dtype.numpy.itemsize == 2 for site in source.sites)
    return HALF_TOLERANCE if is_half else TOLERANCE


def _expectations(
    source: SourceModel, model: ModuleModel, tolerance: float
) -> Iterator[Expectation]:
    shuffled = FeatureOrders.of(source.graph)
    for inputs in source.feeds(list(map(as_array, model.inputs))):
        numbers = source.numbers(inputs)
        for orders in [shuffled, FeatureOrders()] if shuffled.shuffles else [shuffled]:
            yield Expectation(source, numbers, orders, tolerance)


def _search(
    matcher: Matcher[ModuleSite, SourceSite], model: ModuleModel, expectation: Expectation
) -> _Attempt:
    def attempt(pairing: Pairing[ModuleSite, SourceSite]) -> _Attempt:
        loaded = load_layers(pairing.partners, expectation.orders)
        outcome = check(model, pairing.partners, loaded.moved_biases, expectation)
        return _Attempt(pairing, loaded, outcome)

    best = attempt(pairing := matcher.pair({}))
    fruitless = 0
    while (mismatch := best.outcome.mismatch) and fruitless < _PATIENCE:
        suspects = _leading_to(model, mismatch.site)
        if (choices := next_choices(pairing.forks, suspects.__contains__)) is None:
            break
        pairing = matcher.pair(choices)
        fruitless += 1
        if len(pairing.misplaced) <= len(best.pairing.misplaced):
            latest = attempt(pairing)
            if latest.progress > best.progress:
                best, fruitless = latest, 0
    return best


def _leading_to(model: ModuleModel, last: Site | None) -> set[Site]:
    """The layers that ran up to and including this one; for None, all."""
    earlier = itertools.takewhile(lambda site: site is not last, model.sites)
    return {*earlier, *([last] if last else [])}


def _report(
    source: SourceModel, model: ModuleModel, attempt: _Attempt, loose: dict[str, str]
) -> PortReport:
    partners, outcome = attempt.pairing.partners, attempt.outcome
    paired = set(partners.values())
    outputs = {f"output {place}": pair for place, pair in enumerate(outcome.outputs)}
    mismatch = outcome.mismatch
    notes = (
        [] if mismatch else [f"{n} is the source's {label}" for n, (label, _) in outputs.items()]
    )
    if moved := attempt.loaded.moved_biases:
        notes.append(
            f"{len(moved)} biases that the module lacks went into the BatchNorm after them"
        )
    # Constants such as a mean pixel may be written into the module's code.
    spare = [name for name in source.loose if name not in loose.values()] if mismatch else []
    return PortReport(
        mapping={site.name: other.name for site, other in partners.items()} | loose,
        errors={site.name: error for site, error in outcome.errors.items()}
        | {name: difference.error for name, (_, difference) in outputs.items()},
        unmatched_source=(
            *(str(site) for site in source.sites if site not in paired),
            *attempt.loaded.lacking,
            *spare,
        ),
        unmatched_module=(
            *(str(site) for site in model.sites if site not in partners),
            *(f"{name} {list(p.shape)}" for name, p in model.loose.items() if name not in loose),
        ),
        first_difference=mismatch.name if mismatch else None,
        cause=likely_cause(mismatch, partners, attempt.pairing.misplaced) if mismatch else "",
        notes=tuple(notes),
    )
