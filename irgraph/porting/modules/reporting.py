"""From the best attempt at a port to its report."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from irgraph.porting.modules.causes import likely_cause
from irgraph.porting.modules.probes import Prober
from irgraph.porting.modules.report import PortReport
from irgraph.porting.modules.search import Attempt


def report_of(attempt: Attempt, *, probe: bool) -> PortReport:
    """With `probe`, a module that agrees on the example is also tried on other inputs."""
    report = _report(attempt)
    if report.problems or not probe:
        return report
    prober = Prober(attempt.pairing, attempt.loaded, attempt.expectation, attempt.outcome)
    if finding := prober.first_finding():
        cause = f"{finding.cause}. If your data never gets there, give probe=False"
        return replace(report, first_difference=finding.mismatch.name, cause=cause, notes=())
    return replace(report, notes=(*report.notes, *prober.notes))


def _report(attempt: Attempt) -> PortReport:
    source, model = attempt.expectation.source, attempt.expectation.model
    partners, outcome, loose = attempt.pairing.partners, attempt.outcome, attempt.loaded.loose
    paired, mismatch, partial = (
        set(partners.values()),
        outcome.mismatch,
        attempt.expectation.partial,
    )
    # Constants such as a mean pixel may be written into the module's code.
    spare = [name for name in source.loose if name not in loose.values()]
    return PortReport(
        mapping={site.name: other.name for site, other in partners.items()} | dict(loose),
        errors={site.name: error for site, error in outcome.errors.items()}
        | {name: difference.error for name, (_, _, difference) in outcome.ends.items()},
        unmatched_source=(
            *(str(site) for site in source.sites if site not in paired),
            *attempt.loaded.lacking,
            *(spare if mismatch or partial else ()),
        ),
        unmatched_module=(
            *(str(site) for site in attempt.pairing.sites if site not in partners),
            *(f"{name} {list(p.shape)}" for name, p in model.loose.items() if name not in loose),
        ),
        first_difference=mismatch.name if mismatch else None,
        cause=likely_cause(mismatch, attempt.pairing) if mismatch else "",
        notes=tuple(_notes(attempt)),
        partial=partial,
    )


def _notes(attempt: Attempt) -> Iterator[str]:
    if attempt.outcome.mismatch is None:
        for name, (label, _, _) in attempt.outcome.ends.items():
            yield f"{name} is the source's {label}"
        for end in attempt.outcome.unconfirmed:
            layers = ", ".join(sorted(site.name for site in end.ours.sites))
            yield f"not checked: the source has nothing like {end.name}, which comes from {layers}"
    if moved := attempt.loaded.moved_biases:
        yield f"{len(moved)} biases that the module lacks went into the BatchNorm after them"
